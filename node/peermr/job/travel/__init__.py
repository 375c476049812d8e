"""How a job reaches a worker: its modules, pickled functions, params and files."""
