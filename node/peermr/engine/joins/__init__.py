"""A dataset's joins. Each prepares its right side, and then streams the left past it.

    sides          what is known of a whole side: its columns, and its kinds of key
    rows           joining items, which needs no pyarrow
    table_join     joining Arrow batches: by `tables` in memory, by `split_tables` on disk, or by
                   `large_tables` where no split fits
    exchange       the join through the shuffle, of one partition at a time
    broadcast      the join in the maps

All ways give the same records: in the left's order, with each item's matches in the right's. In an
outer join, a partition's unmatched right items follow.
"""
