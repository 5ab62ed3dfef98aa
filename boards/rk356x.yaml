# Rockchip RK3566 and RK3568: four in-order cores with the int8 dot product.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: RK3566 or RK3568
  compatible: ["rockchip,rk3566", "rockchip,rk3568"]
  cores: {Cortex-A55: 4}

# Threads are left to detection, which takes all four cores: it takes that many to fill the memory bus.

# A step can't be cancelled, and on these cores one of 256 tokens takes too long.
batch: 64

# Whether the Mali-G52 helps depends on its driver and on the model, so it is off until it is measured.
gpu: "off"
