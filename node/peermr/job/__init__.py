"""What users write, and how it travels to the workers."""
