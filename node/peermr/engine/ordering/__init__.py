"""A dataset's operations that change only the order and the partitions of its items.

A sort by a function is the sort of pairs. In a sort by columns, maps only cut their batches into
ranges, and a common key may fill several of those, divided by the maps' order (`sorting.py`).
"""
