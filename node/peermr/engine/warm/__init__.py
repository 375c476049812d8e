"""What lets a worker run one program after another, and give each the results of a new worker."""
