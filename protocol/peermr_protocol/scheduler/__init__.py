"""Which node runs which attempt, and what follows from each result."""
