"""Which node runs which attempt, and what follows from each result.

A mapper knows R, but never where the reducers are. A node is given at most two reducers for each
slot at a time, so faster nodes end up with more of them.

A range's file is fetched, lost and dropped as a whole. Lost maps may run again in other ranges, and
a reducer keeps what it has wherever each map's digest is the same (`executor/gathering.py`).
"""
