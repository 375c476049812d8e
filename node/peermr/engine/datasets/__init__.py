"""The task that runs a dataset's step.

    a map      source -> chain -> exchange.send, or the part if the step has no exchange
    a reduce   exchange.receive -> chain -> the part

What flows between them is an iterator of batches, which `batches.py` describes.

A chain's functions are nested iterators of the core, so no list or Python frame lies between the
reader and the sort. `limit`, `top` and `reduce` run in each task, and once more in a task that gets
all of their items.
"""
