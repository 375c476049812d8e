"""What a job needs on a node beside its modules: files, settings and the names of classes."""
