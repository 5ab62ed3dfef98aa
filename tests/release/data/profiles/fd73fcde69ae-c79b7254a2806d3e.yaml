# Version 1 has no section `measured`.
version: 1
context: 768
kv: f16
isa: scalar
speculate: false
cache: false
threads: 3
cpus: [4, 5, 6]
batch: 48
gpu: vulkan
gpu_layers: 5
gpu_tile: 2
gpu_group: 32
gpu_chunk: 16
decode:
  threads: 1
  cpus: [7]
  gpu: 'off'
  gpu_layers: 0
