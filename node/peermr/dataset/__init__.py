"""Datasets: the chained API, and how it becomes one job. The client gives it a way to run that.

A method that changes a dataset adds a node to a graph (`transformations`, `graph`). One that runs
it plans the graph into steps (`planning`, `columns`), and hands their job over (`actions`).
"""
