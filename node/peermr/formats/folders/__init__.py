"""What the folders around a file say about its rows, on a disk or in an archive."""
