"""A client's side of calls: the executor, `imap` and the joblib back end.

A call is pickled where it is submitted (`payloads.py`). The user's functions and classes are left
out of that pickle, and travel once in a setup (`setups.py`), which is made anew when one of them
has changed (`snapshots.py`). A lane hands the call to the link, and the connection's one thread
for calls takes its outcome (`lanes.py`, `dispatcher.py`).
"""
