"""Text to tokens and back, and how each file format describes its tokenizer."""
