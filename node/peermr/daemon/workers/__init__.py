"""The processes that run user code, and the node's side of them."""
