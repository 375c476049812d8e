"""The benchmarks. Each module that begins with `#!` is a command, and explains itself in --help."""
