"""Speculative decoding: more than one token for each pass over the weights, and never another reply."""
