"""The benchmarks: race, latency, limits, faults, remote and scheduler are commands."""
