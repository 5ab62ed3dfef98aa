# The board's side: a config for `edge serve --config FILE`. docs/home-assistant.md has the steps.
version: 1

# Controlling devices takes a model that was trained to call tools. This one fits a board with 1 GB.
model: ibm-granite/granite-4.0-350m
focus: true # give the model only the tools and devices that a command is about
reasoning: false # with a model that reasons, it would add a long wait to every command

load:
  context: 8192 # Home Assistant's own default; raise both if you expose many entities

# Make the key with `openssl rand -hex 24`, and let only the daemon's user read its file.
http: 0.0.0.0:11434
http_key_file: /etc/edge/http.key

# The broker that Home Assistant uses. Without this section there are no sensors, but the rest works.
mqtt:
  url: mqtt://edge@homeassistant.local
  password_file: /etc/edge/mqtt.password
  clients:
    home-assistant:
      system: Answer in one short sentence.
      max_tokens: 80
      max_bytes: 255 # all that a sensor's state holds
