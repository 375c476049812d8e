"""The names of the input formats."""

from peermr.formats.registry import input_names

INPUT_FORMATS = input_names()
