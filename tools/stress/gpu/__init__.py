"""Checks and measures the GPU back ends on software drivers."""
