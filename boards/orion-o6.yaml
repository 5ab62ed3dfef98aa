# Radxa Orion O6, with the Cix P1. It may boot by ACPI, and is then matched by its cores.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: Radxa Orion O6
  compatible: ["radxa,orion-o6", "cix,sky1"]
  cores: {Cortex-A720: 8, Cortex-A520: 4}

# Threads are left to detection, which takes the eight A720s. CPU 0 is one of them, and the firmware
# decides the others' numbers, so none are listed here.

# Whether the Immortalis-G720 helps depends on its driver and on the model, so it is off until it is measured.
gpu: "off"
