"""How nodes and clients reach each other: addresses, identity, links and requests."""
