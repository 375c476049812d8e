"""Values that travel as blocks, and so are sent once: those of `cluster.share`, and large ones.

The client stores each in its temp folder, and a pickle only names the blocks (`stored.py`). Each
large global is pickled apart from the rest, so its blocks stay the same while others change. A node
on the client's file system makes hard links to the blocks, so nothing is sent.

Nodes keep the blocks while the client is connected (`client/cluster/holding.py`). That is outside
the protocol, since nothing depends on it: a spec names its own blocks, and a client sends again
whatever is missing.
"""
