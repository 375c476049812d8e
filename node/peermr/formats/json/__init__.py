"""Values as JSON, and the jsonl format."""
