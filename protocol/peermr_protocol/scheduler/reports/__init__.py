"""What the coordinator tells people about a job. No decision reads any of it."""
