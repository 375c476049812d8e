"""The one converter between Python values and Arrow. It keeps a value, or raises `CannotHold`.

Left to itself, pyarrow makes dates of times, bytes of strings and microseconds of nanoseconds. So
no other module calls `pyarrow.array` or `to_pylist` on users' values.

    from_python   to_array, to_array_as, to_whole_column, convert
    to_python     to_values, to_rows
    column_types  merge, settle

`frames` does the same for pandas and Polars. It needs no pyarrow, nor do `kinds` and `rows`, which
hold the rules that the two share.
docs/outputs.md lists the type that each value gets.
"""
