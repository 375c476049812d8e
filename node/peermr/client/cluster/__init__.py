"""A client's side of a running cluster.

`connection.py` finds the coordinator, and `fitting.py` asks which files the nodes see. What some
node cannot see is sent as blocks (`upload.py`). `following.py` claims the output, submits the job
and waits. If the nodes cannot see the output, `collect.py` decides and publishes it.
"""
