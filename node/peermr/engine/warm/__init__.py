"""What lets a worker run one program after another, and give each the results of a new worker.

After a program, the worker compares its process with how it was, and undoes the difference or ends
(`process.py`). What that misses can only be state inside a library. A load that fails in a used
worker is done again in a new one.
"""
