"""Around a task's reading: scans, a dataset's items, bad records, `--limit`, and kept maps."""
