"""The wide benchmark: every feature through every interface, beside what a user would pick instead.

`__main__.py` runs it. Each module in `rows/` has a list `ROWS`, and `row.py` says what a row is.
"""
