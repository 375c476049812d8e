"""What a job will do, as plain data, and how that is cut into tasks. It runs no user code."""
