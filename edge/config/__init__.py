"""Settings: their schema, the profiles that hold them, and which source wins."""
