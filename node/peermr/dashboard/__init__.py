"""The dashboard: a client of the cluster that serves a live page and metrics on loopback."""
