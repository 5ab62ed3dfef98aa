"""Runs a model's first layers on a GPU, through OpenCL or Vulkan, once a self-check trusts it."""
