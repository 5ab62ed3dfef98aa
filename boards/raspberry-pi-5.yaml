# Raspberry Pi 5, 500 and Compute Module 5. Without a fan, it throttles under sustained load.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: Raspberry Pi 5
  compatible: ["brcm,bcm2712"]
  cores: {Cortex-A76: 4}

# Two cores fill the memory bus, and four read from it more slowly than two. Prefill is bound by
# arithmetic, so it keeps all four. A daemon that answers several devices at once may want more here.
decode:
  threads: 2

# The V3D is a small graphics core, and its driver has hung while it compiled compute shaders.
gpu: "off"
