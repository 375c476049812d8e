"""Mistakes that can be seen in a job's source, and that would give a wrong result."""
