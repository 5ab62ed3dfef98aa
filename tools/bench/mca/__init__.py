"""Estimates the cycles of our NEON code and of llama.cpp's with llvm-mca. docs/arm.md has the method."""
