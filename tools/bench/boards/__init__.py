"""Estimates of whole models' speeds on boards, from counted cycles, bytes and real replies."""
