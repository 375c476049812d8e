"""Choosing how an output is written."""
