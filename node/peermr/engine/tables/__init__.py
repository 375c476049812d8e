"""Arrow tables in a shuffle, with the same results as their rows would give.

    keys      a key made of columns: its bytes, partitions and order
    presence  whether any row has a named column
    shuffle   sending tables and lists to the reducers, and receiving them there
    pieces    tables in plain types, and when two schemas may meet
    ordering  ordering tables by their keys, in bounded memory

`keys` and `shuffle` take lists of rows too, and import pyarrow only for a table.
"""
