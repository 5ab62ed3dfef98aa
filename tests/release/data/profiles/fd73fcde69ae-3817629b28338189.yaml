# Measured by edge-tune. Delete this file to undo it.
# You may edit the settings. `measured` says what they hold for, so that a change is noticed.
version: 2
context: 512
prefill:
  threads: 4
  cpus: [4, 5, 6, 7]
  batch: 64
  gpu: 'off'
decode:
  threads: 2
  cpus: [6, 7]
  gpu: 'off'
measured:
  model: block-types
  weights: 3817629b28338189d430b211cfef7a8d8957987cfd8df6420d1822d6ee532f57
  engine: llamacpp
  goal: speed
  date: '2026-12-29'
  soc: rockchip,rk3588
  cores: Cortex-A55 on 0-3; Cortex-A76 on 4-7
  clocks: 2304, 1800 MHz
  cpus: [0, 1, 2, 3, 4, 5, 6, 7]
  most_threads: 8
  edge: 0.1.0
  kernel: Linux 6.1
  drivers: sha256-9892676492fa
