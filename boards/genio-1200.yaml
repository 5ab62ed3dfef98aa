# MediaTek Genio 1200, as on the Radxa NIO 12L.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: MediaTek Genio 1200
  compatible: ["mediatek,mt8395", "mediatek,mt8195"]
  cores: {Cortex-A78: 4, Cortex-A55: 4}

# Threads are left to detection, which takes the four A78s.

# Whether the Mali-G57 helps depends on its driver and on the model, so it is off until it is measured.
gpu: "off"
