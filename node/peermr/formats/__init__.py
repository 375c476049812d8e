"""Readers and writers: from bytes to pairs, and back."""
