"""A dataset's joins.

    sides       what the maps tell every reducer of a side: its columns, and its kinds of key
    rows        joining items, which needs no pyarrow
    tables      joining Arrow batches
    exchange    the join through the shuffle, which chooses between those two for each partition
    broadcast   the join in the maps

Rows and tables give the same records in the same order. In a partition that is the order of the
keys, then of the left side, then of the right. The right's unmatched rows come last.
"""
