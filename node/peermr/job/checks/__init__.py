"""What can be seen in a job's code, and would give a wrong result if it went unnoticed."""
