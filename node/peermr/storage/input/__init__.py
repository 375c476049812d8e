"""Finding input files, pinning them, and opening them as they were."""
