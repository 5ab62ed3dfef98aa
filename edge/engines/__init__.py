"""What runs a model: the native core behind one protocol."""
