"""Having workers load a job file while its client still imports it, so that the two overlap.

A wrong preview costs only speed, since a worker checks it against the job when that comes
(`daemon/workers/loading_ahead.py`).
"""
