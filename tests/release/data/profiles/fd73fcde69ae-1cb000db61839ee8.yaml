# Measured by edge-tune. Delete this file to undo it.
# You may edit the settings. `measured` says what they hold for, so that a change is noticed.
version: 2
context: 1024
kv: f16
tokenizer: world
isa: scalar
gpu_close: true
speculate: false
cache: true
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
prefill:
  gpu_tile: 8
  gpu_group: 128
  gpu_chunk: 64
  threads: 4
  cpus: [4, 5, 6, 7]
  batch: 128
  gpu: opencl
  gpu_layers: 12
decode:
  gpu_tile: 1
  gpu_group: 16
  gpu_chunk: 32
  threads: 2
  cpus: [6, 7]
  batch: 8
  gpu: opencl
  gpu_layers: 3
measured:
  model: SmolLM2-135M-Instruct
  weights: 1cb000db61839ee8a869b90c0ceb87e77b324dfb41c9e5d61c8ceccdf94f11f8
  engine: native
  goal: efficiency
  date: '2026-12-29'
  soc: rockchip,rk3588
  cores: Cortex-A55 on 0-3; Cortex-A76 on 4-7
  clocks: 2304, 1800 MHz
  cpus: [0, 1, 2, 3, 4, 5, 6, 7]
  most_threads: 8
  edge: 0.1.0
  kernel: Linux 6.1
  drivers: sha256-9892676492fa
  gpu: Mali-G610 (OpenCL), driver g13p0
