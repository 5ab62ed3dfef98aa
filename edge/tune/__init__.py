"""Finds this board's best settings by measuring them."""
