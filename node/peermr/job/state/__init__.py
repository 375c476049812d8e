"""What a process carries from task to task, and must not leak into a job's result."""
