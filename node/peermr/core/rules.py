"""What both halves of the core agree on."""


class CorruptData(Exception):
    """Stored bytes are cut short, or are not the ones that were written."""
