"""The commands. `main.py` lists them."""
