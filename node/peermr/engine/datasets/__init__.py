"""The task that runs a dataset's step.

    a map      source -> chain -> exchange.send, or the part if the step has no exchange
    a reduce   exchange.receive -> chain -> the part

What flows between them is an iterator of batches, which `batches.py` describes.
"""
