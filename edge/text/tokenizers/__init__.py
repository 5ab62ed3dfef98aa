"""Text to tokens and back, and the chat template that comes with a tokenizer.

The `from_*` modules read a model's files into a `TextSpec`, and `tokenizer.py` runs one.
"""
