"""The processes that run user code, and the node's side of them.

A worker belongs to one client, and runs one program at a time: a job, or that client's calls
(`pool.py`). Workers and their children die with their node.

They are forked from a small server beside the node (`fork_server.py`), or from a template that has
imported a job's libraries already (`forks.py`). The server is itself a fork of the node or of the
command, if that has the workers' fixed hash seed and no interpreter flag, debugger or profiler. The
command restarts itself to get that seed (`peermr/interpreter.py`).

The coordinator only counts GPUs. The node chooses them, since it knows what its idle workers hold
(`holdings.py`). A SIGKILL is put down to a lack of memory if the kernel's count of such kills has
risen during the worker's life.
"""
