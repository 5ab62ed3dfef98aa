"""The HTTP routes: a file for each dialect, over what `front` gives them all."""
