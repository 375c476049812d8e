"""The working side of a node: what it runs, fetches and holds."""
