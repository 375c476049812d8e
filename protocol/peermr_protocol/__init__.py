"""Every decision of a peermr cluster, as a state machine: `(event, now) -> effects`."""
