# Rockchip RK3588 and RK3588S, as on the Rock 5 and the Orange Pi 5.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: RK3588
  compatible: ["rockchip,rk3588", "rockchip,rk3588s"]
  cores: {Cortex-A76: 4, Cortex-A55: 4}

# Threads are left to detection, which takes the four A76s. They have two frequency policies, whose top
# clocks may differ a little.

# The Mali-G610 shares the memory bus, so it can speed up prefill but hardly decode. That depends on its
# driver, so it is off until it is measured.
gpu: "off"
