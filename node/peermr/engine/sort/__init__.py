"""From a mapper's pairs to sorted runs, and from those to a reducer's groups."""
