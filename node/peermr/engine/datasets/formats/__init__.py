"""The formats of `map_batches`: what a function is given, and what is made of its result."""
