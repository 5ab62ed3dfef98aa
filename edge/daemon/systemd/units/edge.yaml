# The config of `edge serve`. Every key is optional, and flags override them.
# `edge serve --config FILE --check` finds mistakes, and `systemctl reload edge` or SIGHUP applies a change.
# Relative paths start at the daemon's working directory, which is /var/lib/edge under systemd.
version: 1

# The model for requests that name no other: a GGUF or rwkv.cpp file, a safetensors folder, a short name such
# as qwen3.5:2b, a hub name, or a name under `models`. The service can't see /home, so keep files in
# /var/lib/edge.
model: ibm-granite/granite-4.0-350m

# Keywords for edge.load, for every model. The board's profile fills in what is left out.
load:
  # context: 2048
  # quant: Q4_0
  # adapter: /srv/adapters/kitchen # LoRA: a PEFT folder, a GGUF file or a hub name
  # draft: HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0 # a far smaller model of the same family, for speed
  # mmproj: /var/lib/edge/mmproj-F16.gguf # the vision tower of a GGUF file, or off
  # drop_download: true # keep only the packed file of a hub model
  # kv: q8
  # engine: native # or llamacpp
  # cpus: [4, 5, 6, 7]
  # decode: {threads: 2}

# More models, each loaded when a request's `model` first names it.
models:
  # tiny: HuggingFaceTB/SmolLM2-135M-Instruct
  # raven: {model: raven-1b5.bin, load: {tokenizer: 20b}}
  # poet: {model: smollm2:360m, defaults: {system: You are a poet., temperature: 0.8}}

# Also serve every model that has been pulled, under its own name. It takes `load` without the keys that
# belong to one model: quant, tokenizer, adapter, draft and mmproj.
serve_pulled: true

# Answer an unknown model's name with an error. Otherwise the default model answers, and the log says so.
strict_models: false

# What every model's requests get for the options that they leave out. An entry under `models` may have its own.
# It also takes top_k, top_p, min_p, the three penalties, seed, stop, reasoning and focus.
defaults:
  # system: You are a helpful assistant. Answer briefly.
  # max_tokens: 512
  # temperature: 0.7

# Whether a model reasons before it answers, where it has the choice and a request doesn't say.
# The default is the model's own.
# reasoning: false

# Narrow a request's tools to what the conversation is about, unless the request says otherwise.
# A small model needs this to control Home Assistant.
focus: false

# Use fewer threads while the board is too hot, or other programs need its CPUs.
step_down: true

# While idle, look for damage in the downloaded and packed models this often, and mend it. 0 is never.
verify_hours: 24

# Log a line for each request: its client, model, outcome and counts of tokens, but never its text.
log_requests: false

# The Unix socket, for its owner and group only. The default is ~/.local/state/edge/edge.sock.
# Under systemd, edge.socket decides instead. A change to `socket` or `http` needs a restart.
# socket: /run/edge/edge.sock

# The same routes on TCP. Any address but loopback needs a key: `openssl rand -hex 24` makes one.
# http: 0.0.0.0:8080
# http_key_file: /etc/edge/http.key
# TLS on that port: a certificate with its chain, and its key, in PEM.
# http_cert_file: /etc/edge/http.crt
# http_cert_key_file: /etc/edge/http-tls.key
# Let clients of that port pull and delete models, as those of the Unix socket may.
http_manage_models: false
# Web pages that may call the port.
# http_origins: [http://localhost:3000]

# These are the defaults. A request past a limit is refused at once.
limits:
  # parallel: 4 # requests that are answered together; fewer where memory is short, and 1 on llama.cpp
  # memory_mb: 2048 # for all loaded models; the default is what the board can spare
  queue: 32 # requests that may wait behind those that are answered
  rate: 200 # requests a second from one client,
  burst: 1000 # once it has sent this many
  request_bytes: 1048576
  image_bytes: 16777216 # for a request's images as they are sent, on top of that
  json_depth: 64
  schema_bytes: 262144 # a request's schema and tools
  reply_buffer_bytes: 1048576 # kept for a client that reads slowly, before it is dropped
  connections: 256
  # conversation_messages: 1000 # past this many, a conversation's oldest turns are deleted; the default keeps all
  hang_seconds: 180 # a step that takes longer restarts the worker
  drain_seconds: 30 # how long accepted requests may go on after SIGTERM

mqtt:
  # Without a URL, the daemon serves HTTP alone. In full: mqtt[s]://USER@HOST:PORT
  # url: mqtt://localhost
  # password_file: /etc/edge/mqtt.password
  # For mqtts: the broker's authority, if the system doesn't know it, and this board's own certificate.
  # ca_file: /etc/edge/ca.crt
  # cert_file: /etc/edge/board.crt
  # key_file: /etc/edge/board.key
  protocol: auto # or 3.1.1, or 5
  prefix: edge
  # The broker's largest packet in bytes, if it has a limit that it doesn't announce.
  # max_packet: 262144
  # This board's name in topics. The default is its host name, and each board needs its own.
  # node: kitchen
  # Where an MQTT 5 request may ask for its reply, beside edge/reply/<client>.
  # response_prefixes: ["replies/{client}"]
  # Home Assistant's sensors for state, speed and temperature.
  discovery: true
  discovery_prefix: homeassistant

  # What a plain-text request can't say for itself. By default there is no system prompt
  # but the model's own, and only the context limits a reply. JSON requests set their own.
  plain_text:
    # system: You are a helpful assistant. Answer briefly.
    # max_tokens: 256
    # reasoning: false # it counts against max_tokens, and a plain reply leaves it out

  # The same keys for single clients, by the name in edge/ask/<client>.
  clients:
    # doorbell:
    #   system: Answer in one short sentence.
    #   model: tiny # a name under `models`
    #   max_bytes: 200 # of text
    #   max_packet: 256 # with the topic; an Arduino drops larger ones
    # speaker:
    #   conversation: chat # it remembers the earlier turns
    # lamp:
    #   system: Say whether the lamp should now be on or off.
    #   choices: [on, off] # or `regex`, or a JSON `schema`
    # camera:
    #   prompt: Is there a parcel at the door? # asked about a bare JPEG or PNG
    #   choices: [Yes, No]
    #   detail: low # or high
    # meter:
    #   payload: text # even a payload that starts with { is plain text

  # Rules answer devices that publish on topics of their own. They also take `system`, `model`, the limits and a form.
  rules:
    # heater:
    #   topic: zigbee2mqtt/bedroom_sensor # + and # match as in MQTT
    #   prompt: "The bedroom is at {{ value_json.temperature }} °C. Should its heater be on?"
    #   choices: [ON, OFF]
    #   reply_topic: zigbee2mqtt/bedroom_heater/set/state
    #   interval: 60 # the fewest seconds between answers for one topic
