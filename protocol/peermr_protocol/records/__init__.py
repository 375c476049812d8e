"""The immutable, typed data that crosses links and lies in files."""
