# MediaTek Genio 700.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: MediaTek Genio 700
  compatible: ["mediatek,mt8390", "mediatek,mt8188"]
  cores: {Cortex-A78: 2, Cortex-A55: 6}

# Threads are left to detection, which takes the two A78s. The six A55s may add much to prefill, which
# `edge-tune` tries.

# A step can't be cancelled, and on two cores one of 256 tokens takes too long.
batch: 128

# Whether the Mali-G57 helps depends on its driver and on the model, so it is off until it is measured.
gpu: "off"
