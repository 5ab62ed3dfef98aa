# Raspberry Pi 4, 400 and Compute Module 4: NEON only, with no int8 dot product.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: Raspberry Pi 4
  compatible: ["brcm,bcm2711"]
  cores: {Cortex-A72: 4}

# Threads are left to detection, which takes all four cores.

# A step can't be cancelled, and on these cores one of 256 tokens takes too long.
batch: 128

# The V3D is a small graphics core, and shares the CPU's narrow memory bus.
gpu: "off"
