"""The rows of the wide benchmark. Each module has a list `ROWS`."""
