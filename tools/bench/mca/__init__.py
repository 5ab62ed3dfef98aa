"""Estimates the cycles of our NEON code and of llama.cpp's with llvm-mca. docs/speed.md has the method."""
