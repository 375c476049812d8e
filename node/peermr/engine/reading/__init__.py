"""What `task_inputs.py` needs around a format: scans before it reads, and the limit on records."""
