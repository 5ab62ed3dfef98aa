# A config for `edge serve --config FILE`. Every key is optional, and flags override them.
# Relative paths start at the daemon's working directory.
version: 1

# A GGUF or rwkv.cpp file, a safetensors folder or a hub name.
model: HuggingFaceTB/SmolLM2-360M-Instruct

# Keywords for edge.load. The board's profile fills in what is left out.
load:
  context: 2048
  # quant: Q4_0
  # kv: q8
  # engine: llamacpp
  # tokenizer: world # for an rwkv.cpp file
  # cpus: [4, 5, 6, 7]
  # decode: {threads: 2}

# Whether the model reasons before it answers, where it has the choice and a request doesn't say.
# The default is the model's own.
# reasoning: false

# The Unix socket, for its owner and group only. The default is ~/.local/state/edge/edge.sock.
# socket: /run/edge/edge.sock

# The same routes on TCP. Only loopback addresses are allowed.
# http: 127.0.0.1:8080

# These are the defaults. A request past either is refused at once.
limits:
  # parallel: 4 # requests that are answered together; fewer where memory is short, and 1 on llama.cpp
  queue: 32 # requests that may wait behind those
  request_bytes: 1048576

mqtt:
  # Without a URL, the daemon serves HTTP alone. In full: mqtt://USER:PASSWORD@HOST:PORT
  url: mqtt://localhost
  prefix: edge
  # This board's name in topics. The default is its host name.
  # node: kitchen

  # What a plain-text request can't say for itself. By default there is no system prompt
  # but the model's own, and only the context limits a reply. JSON requests set their own.
  plain_text:
    system: You are a helpful assistant. Answer briefly.
    max_tokens: 256
    # reasoning: false # it counts against max_tokens, and a plain reply leaves it out

  # The same keys for single clients, by the name in edge/ask/<client>.
  clients:
    doorbell:
      system: Answer in one short sentence.
      max_bytes: 200 # an Arduino drops packets of over 256 bytes, topic included
    speaker:
      conversation: chat # it remembers the earlier turns
    lamp:
      system: Say whether the lamp should now be on or off.
      choices: [on, off] # or `regex`, or a JSON `schema`
