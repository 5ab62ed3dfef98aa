"""Everything between text and tokens. `grammar` imports from `chat`, and both from `tokenizers`."""
