"""Long checks under load, damage and sanitizers."""
