"""A node that is a fork of its client. Importing is most of a start, and they then do it once."""

import gc
import os
import socket
from typing import IO

from peermr.daemon.config import NodeConfig
from peermr.daemon.forked import Forked, redirect
from peermr.daemon.workers.fork_control import ServerProcess
from peermr.launch.node_process import on_listener
from peermr.net.quick_import import import_aiohttp
from peermr.net.token import TOKEN_VARIABLE


def load_what_is_shared(token: str, *, nodes: int) -> None:
    """Import and build, once, what the client and all its forked nodes need.

    A lone node imports the rest by itself, on another core, while its client plans the job.
    """
    gc.disable()  # imports make no garbage, and looking for it slows them
    import_aiohttp()
    import peermr.net.remote  # noqa: F401
    from peermr.net.tls import client_context, server_context
    from peermr_protocol import wire
    from peermr_protocol.records.messages import Next

    client_context(token)  # both are kept, so all these processes make them once between them
    server_context(token)
    wire.unpack_message(wire.pack(Next()))  # msgspec studies every message at the first
    if nodes > 1:
        from peermr.daemon.main import import_the_rest

        import_the_rest()
    gc.freeze()
    gc.enable()


def fork_node(
    config: NodeConfig, listener: socket.socket, token: str, log: IO[bytes], server: ServerProcess
) -> Forked:
    config = on_listener(config, listener)

    def life() -> None:
        redirect(None, log.fileno(), log.fileno())
        log.close()
        os.environ[TOKEN_VARIABLE] = token
        from peermr.daemon.main import run_node

        run_node(config, server)

    with server.control:  # the server must notice when the node dies
        kept = log.fileno(), config.listen_fd, config.lifeline_fd, server.control.fileno()
        return Forked(life, kept)
