"""Planning jobs, running them on a cluster, and the Python API."""
