"""The node's own log, and what tasks print."""
