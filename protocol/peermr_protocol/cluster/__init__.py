"""Who is in the cluster, who coordinates, and which jobs exist."""
