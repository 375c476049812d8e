"""One task, from start to end. Knows nothing of the network."""
