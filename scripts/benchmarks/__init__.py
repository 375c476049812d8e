"""The benchmarks: race, latency, limits, faults, election, remote and scheduler are commands."""
