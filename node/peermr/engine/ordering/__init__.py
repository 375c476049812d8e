"""A dataset's operations that change only the order and the partitions of its items."""
