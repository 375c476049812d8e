"""The node process: it performs the state machine's effects, and feeds back what happened."""
