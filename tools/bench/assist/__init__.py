"""Voice commands through real Home Assistant and a real daemon, scored by the states that result."""
