"""The packages that a job asks for, from its requirements to its workers' import path.

    Client   `requirements.py` reads what was asked for, and `resolving.py` makes exact versions of
             that. Those go in the spec, as its `Packages`.
    Node     `installed.py` says which of them it lacks. `building.py` has those installed in a
             folder of the machine's `cache.py`, by `builder.py` in a process of its own.
    Worker   `entering.py` puts that folder, the job's environment, first on the import path.

A client that imports a job file takes the last two steps too (`on_client.py`).
"""
