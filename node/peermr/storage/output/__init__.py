"""How an output is claimed, staged, decided and published."""
