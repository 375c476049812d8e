"""Values that travel as blocks, and so are sent once: those of `cluster.share`, and large ones."""
