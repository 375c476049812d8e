"""The exchanges of `group_by` and `distinct`, on rows and on tables.

    exchange      what they share: which way a map's items go, and which way a partition is done
    whole_groups  `map_groups`, `reduce` and a grouped `map_batches`
    aggregating   `aggregate` and `count`, with `row_totals` and `table_totals`
    distinct      `distinct`

Rows are shuffled as pairs, as a job's are. Tables with a key of columns are shuffled in pieces.
Either way a partition has the same keys in the same order, and a key's items are in input order.
"""
