"""Where inputs come from, and how an output is claimed, staged, decided and published."""
