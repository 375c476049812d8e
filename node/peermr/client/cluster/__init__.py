"""A client's side of a running cluster."""
