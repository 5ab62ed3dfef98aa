# The settings of any board, where neither its own profile in this folder nor a measured one says otherwise.
# They are starting points, not measurements: `edge-tune` measures the board itself.
version: 2

# Tokens in one sequence. A model that was trained on fewer gets what it was trained on.
context: 4096

# The cache of keys and values. q8 is about half the size of f16, and attention runs on int8 with it.
kv: q8

# The most tokens in one step. Larger steps read the weights less often, but a running step
# can't be cancelled.
batch: 256

# `threads` and `cpus` are left to detection: one thread on each fast core, within the affinity mask
# and the CPU quota.
