"""Arrow tables in a shuffle, with the same results as their rows would give.

    keys        a key made of columns: its bytes, partitions and order
    presence    whether any row has a named column
    sending     a map's items as tables and lists, and what a reducer gets of them
    shuffle     cutting those into pieces for the reducers
    batch_file  keeping them on disk
    pieces      tables in plain types, and when two schemas may meet
    ordering    ordering tables by their keys, in bounded memory

All but the last two take lists of rows too, and import pyarrow only for a table.
"""
