"""The way of a call through the cluster.

A call is one use of a user's function. Unlike a job it is stored nowhere: its client keeps it until
the result is there, and sends it again if need be.

    client                  coordinator             node                    worker
    `caller.py`             `router.py`             `host.py`
    `queue.py`, `frames.py`                                                 `frames.py`

Calls travel in batches, and a batch holds one slot. It is a stream of bytes in each direction
between the client and the worker (`frames.py`), which nodes neither read nor keep. All of it passes
through the coordinator, so it needs no links but those that exist: a node may be hidden, and a
client behind a tunnel.

1. A call waits with its client, where it can be cancelled, until fewer than two batches for each
   slot are under way. Its batch is sized by the time that the last one took.
2. The coordinator gives a free slot to the job or client that has the fewest.
3. Results flow back as they are ready. Each end sends only a window of bytes beyond what the other
   has taken (`stream.py`), and on a link they give way to all other messages.
4. A batch that runs late gives back the calls that it has not begun, for other slots to take.
5. A batch goes on without its coordinator. When its node and its client have both told the next one
   of it, each sends again what the other has not taken. Otherwise it is lost, and the client puts
   the calls that have no result into new batches.
6. A worker runs a batch in order, so its death is charged to the first call without a result.
7. A client that is gone or silent loses its batches.
"""
