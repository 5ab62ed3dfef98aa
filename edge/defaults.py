"""Defaults that are needed without the modules that use them."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
