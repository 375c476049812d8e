"""This release. pyproject.toml reads it here, as package metadata is slow to ask at a start."""

VERSION = "0.3.0"
