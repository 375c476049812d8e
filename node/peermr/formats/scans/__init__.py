"""Scans: what tasks find out before a job's maps begin, so that a map can start inside any file."""
