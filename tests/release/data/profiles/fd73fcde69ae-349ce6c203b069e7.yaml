# Measured by edge-tune. Delete this file to undo it.
# You may edit the settings. `measured` says what they hold for, so that a change is noticed.
version: 2
context: 640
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
  weights: 349ce6c203b069e782f1f4e91f7cc7332afa34be336356b4ee44e1cab52347e6
  engine: native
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
