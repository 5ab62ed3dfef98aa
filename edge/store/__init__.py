"""From a model's name to a packed file that fits in memory: find, download, estimate, pack and remove."""
