"""A client's side of outputs: choosing their format, reusing kept work, and reading them back."""
