# Every key of release 0.1.0's config, each with a value that is not its default.
version: 1
model: main
load:
  context: 1024
  quant: Q4_0
  kv: f16
  engine: native
  tokenizer: world
  profile: false
  isa: scalar
  gpu_close: true
  speculate: false
  cache: false
  cache_mb: 96
  disk_cache_mb: 200
  threads: 3
  cpus: [4, 5, 6]
  batch: 96
  gpu: opencl
  gpu_layers: 6
  gpu_tile: 2
  gpu_group: 32
  gpu_chunk: 16
  prefill: {threads: 4, cpus: [4, 5, 6, 7], batch: 128, gpu: opencl, gpu_layers: 12, gpu_tile: 8, gpu_group: 128, gpu_chunk: 64}
  decode: {threads: 2, cpus: [6, 7], batch: 8, gpu: opencl, gpu_layers: 3, gpu_tile: 1, gpu_group: 16, gpu_chunk: 32}
models:
  main:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    load: {context: 512, decode: {threads: 1}}
  tiny: HuggingFaceTB/SmolLM2-135M-Instruct
reasoning: false
step_down: false
log_requests: true
socket: run/edge.sock
http: 127.0.0.1:8080
http_key_file: http.key
http_origins: [http://localhost:3000, https://panel.example]
limits:
  parallel: 3
  queue: 7
  request_bytes: 500000
  json_depth: 32
  schema_bytes: 40000
  rate: 12.5
  burst: 50
  reply_buffer_bytes: 300000
  connections: 20
  memory_mb: 3000
  hang_seconds: 90
  drain_seconds: 4.5
mqtt:
  url: mqtts://board@broker.example:8884
  prefix: home/edge
  node: kitchen
  protocol: 5
  password_file: mqtt.password
  ca_file: ca.crt
  cert_file: board.crt
  key_file: board.key
  response_prefixes: ["replies/{client}"]
  discovery: false
  discovery_prefix: hass
  plain_text:
    system: Réponds brièvement.
    max_tokens: 100
    max_bytes: 400
    reasoning: true
    conversation: common
    regex: "[A-Za-z .]+"
    model: main
    max_packet: 512
  # A reply has only one of regex, choices and schema, so the clients share those out.
  clients:
    doorbell:
      system: Answer in one short sentence.
      max_tokens: 30
      max_bytes: 200
      reasoning: false
      conversation: door
      regex: "[a-z ]+"
      model: tiny
      max_packet: 256
    # YAML alone would read this name as a number, and these choices as true and false.
    007:
      choices: [on, off]
    thermostat:
      schema:
        type: object
        properties:
          heat: {enum: [yes, no]}
          celsius: {type: integer}
        required: [heat]
