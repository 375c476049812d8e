"""Running a job with no peermr nodes: in one process, or on Spark."""
