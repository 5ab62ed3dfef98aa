"""Limits of the core that requests, the config and the engines all have to respect."""

MAX_BATCH = 512  # rows in one step
MAX_THREADS = 64
MAX_SEQUENCES = 16
MAX_GPU_CHUNK = 128
MAX_IMAGES = 16  # in one request, or in one named conversation
MAX_IMAGE_BYTES = 32 << 20  # of those files together
MAX_PIXELS = 1 << 26  # of one image, which admits a 64-megapixel camera's
