"""Tasks that run shell commands in the place of functions."""
