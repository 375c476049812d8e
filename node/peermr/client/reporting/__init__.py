"""What the user is told about a job, by the command and from Python alike."""
