"""Sending a job's preview to the nodes, once its import has turned out to be slow."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from msgspec.structs import replace

from peermr.client.ahead.previews import Announce, Importing
from peermr.client.cluster.connection import NODES, Connection
from peermr.client.cluster.waiting import in_thread
from peermr.daemon.forked import Forked, redirect
from peermr.errors import PeermrError
from peermr.job.environment import seal
from peermr.net import routes
from peermr.storage.folders import pin_folder
from peermr_protocol import wire

_SLOW_SECONDS = 0.05  # a shorter import is over before a worker could have begun
_LOOK_SECONDS = 0.01
_MAX_PREVIEW_BYTES = 4 << 20


@contextmanager
def announcing_on(
    loop: asyncio.AbstractEventLoop, connection: Connection, token: str
) -> Iterator[Announce]:
    """Send previews from `loop`, for a client that imports job files in another process."""

    async def if_slow(job: Importing) -> None:
        await asyncio.sleep(_SLOW_SECONDS)
        if job.goes_on:
            await _announce(job, connection, token, connection.client)

    with ExitStack() as stack:
        yield lambda job: stack.callback(
            asyncio.run_coroutine_threadsafe(if_slow(job), loop).cancel
        )


@contextmanager
def announcing_from_a_fork(
    addresses: Sequence[str], token: str, *, are_all: bool
) -> Iterator[Announce]:
    """Send previews from a fork, for a client that imports job files itself.

    A thread would not do, since the files that it opens would count as the import's.
    """

    def announce(job: Importing) -> None:
        lifeline, our_end = os.pipe()
        stack.callback(os.close, our_end)

        async def until_the_client_ends() -> None:
            asyncio.get_running_loop().add_reader(lifeline, os._exit, 0)
            async with Connection(addresses, token) as connection:
                await _announce(job, connection, token, "", addresses if are_all else ())

        def life() -> None:
            redirect(None, None, None)
            time.sleep(_SLOW_SECONDS)
            if job.goes_on:
                asyncio.run(until_the_client_ends())

        with suppress(OSError), open(lifeline, "rb"):
            fork = Forked(life, [lifeline])
            stack.callback(fork.wait)
            stack.callback(fork.kill)

    with ExitStack() as stack:
        yield announce


async def _announce(
    job: Importing, connection: Connection, token: str, client: str, nodes: Sequence[str] = ()
) -> None:
    """Send the preview, and stay until cancelled. Any error is left for the job to report."""

    async def tell(node: str) -> None:
        with suppress(PeermrError, OSError):
            async with connection.remote.open_socket(node, routes.PREVIEW_PATH) as socket:
                await socket.send_bytes(message)
                while job.goes_on:  # noqa: ASYNC110 (another process may say so)
                    await asyncio.sleep(_LOOK_SECONDS)
                await socket.send_bytes(b"")
                await socket.receive()  # the node says nothing

    with suppress(PeermrError, OSError, SyntaxError, ValueError, TypeError):
        spec = await in_thread(job.preview)
        spec = replace(spec, client=client, sealed_env=seal(job.environment, token, spec.id))
        message = wire.pack(routes.Preview(spec, pin_folder(str(job.path.parent)), job.most_tasks))
        if len(message) <= _MAX_PREVIEW_BYTES and job.goes_on:
            roster = () if nodes else (await connection.status(NODES)).nodes
            working = (node for node in roster if node.alive and node.info and node.info.slots)
            live = [node.address for node in working if node.answers_requests]
            await asyncio.gather(*map(tell, nodes or live))
