"""Running batches of calls: `batch_runner.py` in the node, and `batch_loop.py` in a worker."""
