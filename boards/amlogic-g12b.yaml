# Amlogic S922X and A311D, as on the ODROID-N2 and the Khadas VIM3: NEON only.
# These settings are starting points, not measurements: `edge-tune` measures the board itself, and its
# profile takes precedence. What is left out comes from generic.yaml, and then from detection.
version: 2

board:
  name: Amlogic S922X or A311D
  compatible: ["amlogic,g12b", "amlogic,s922x", "amlogic,a311d"]
  cores: {Cortex-A73: 4, Cortex-A53: 2}

# Threads are left to detection, which takes the four A73s. The A53s may have the higher clock, but they
# are the slower cores.

# A step can't be cancelled, and on these cores one of 256 tokens takes too long.
batch: 128

# Whether the Mali-G52 helps depends on its driver and on the model, so it is off until it is measured.
gpu: "off"
