"""From an input as it is stored to the files in it."""
