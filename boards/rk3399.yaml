# Rockchip RK3399, as on the Rock Pi 4 and the RockPro64: NEON only.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: RK3399
  compatible: ["rockchip,rk3399", "rockchip,rk3399pro"]
  cores: {Cortex-A72: 2, Cortex-A53: 4}

# Threads are left to detection, which takes the two A72s. The four A53s may add to prefill, which
# `edge-tune` tries.

# A step can't be cancelled, and on two such cores one of 256 tokens takes too long.
batch: 64

# Whether the Mali-T860 helps depends on its driver and on the model, so it is off until it is measured.
gpu: "off"
