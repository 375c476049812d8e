"""A worker's side of calls: loading their code, making them, and packing what came of each."""
