"""Moving regions from the nodes that mapped to the nodes that reduce."""
