# NVIDIA Jetson Orin Nano, and the other Orin modules. `nvpmodel` sets how many cores are online.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: Jetson Orin
  compatible: ["nvidia,tegra234"]
  cores: {Cortex-A78AE: 6}

# Threads are left to detection, which takes every core that is online.

# Edge has no CUDA back end, but the Ampere GPU has a Vulkan driver, which `edge-tune` tries.
gpu: "off"
