"""Python values as a job's input and result: items, tables and `cluster.map`."""
