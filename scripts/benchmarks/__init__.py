"""The benchmarks: race.py, limits.py, faults.py, remote.py and scheduler.py are commands."""
