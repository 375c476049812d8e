"""The core in plain Python: written to be read, and not tuned."""
