"""Turns requests into steps, and logits into replies."""
