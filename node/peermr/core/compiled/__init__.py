"""The core in Cython. Each module gives the same results as its twin in `plain/`."""
