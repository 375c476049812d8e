"""Real nodes and networks to break on purpose, for chaos.py and benchmark_faults.py."""
