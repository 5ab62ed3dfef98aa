"""The release, for modules that may not import the top package. pyproject.toml has it too."""

__version__ = "0.1.0"
