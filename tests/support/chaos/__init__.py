"""The faults that scripts/chaos.py deals out, and what it checks afterwards."""
