"""`connect`, which starts its nodes first, and imports the rest of the API meanwhile."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from peermr.client.client_setup import ClientSetup
from peermr.habits import called_as
from peermr.packages.requirements import GivenRequirements

if TYPE_CHECKING:
    from peermr.client.api import Cluster


@called_as('connect(slots=8), or connect("host:7470")')
def connect(
    address: str | Sequence[str] | None = None,
    *,
    nodes: int | None = None,
    slots: int | None = None,
    memory: int | str | None = None,
    gpus: int | None = None,
    progress: bool | None = None,
    engine: Literal["cluster", "spark"] = "cluster",
    master: str | None = None,
    requirements: GivenRequirements | None = None,
) -> "Cluster":
    """Connect to the cluster at `address`: "host:7470", or several of those.

    With no address, start one on this machine, which ends with the connection: `nodes` nodes
    (default 1) that run `slots` tasks at once between them (default: one for each core). Each
    offers `memory` and `gpus` to the tasks that need them (default: its share of the machine's).
    `progress` is for the jobs that do not say: by default, bars on a terminal or in a notebook.
    `requirements` are the packages that the nodes install for its jobs and calls: a list such as
    `["numpy>=2"]`, a requirements file, or "client" for this Python's versions of what they import.
    With `engine="spark"`, jobs and datasets run on the Spark cluster that `master` names.
    Raises ClusterUnreachable if no node answers.

    >>> with peermr.connect(nodes=2) as cluster:
    ...     len(cluster.addresses)
    2
    """
    setup = ClientSetup(
        address,
        nodes,
        slots,
        progress,
        memory=memory,
        gpus=gpus,
        engine=engine,
        master=master,
        requirements=requirements,
    )
    try:
        with _not_collecting():
            setup.start()
            from peermr.net.quick_import import import_aiohttp

            import_aiohttp()
            from peermr.client.api import Cluster
            from peermr_protocol import wire
            from peermr_protocol.records.messages import Next

            wire.unpack_message(wire.pack(Next()))  # the first is slow, and the node is not up yet
        return Cluster(setup)
    except BaseException:
        setup.end()
        raise


@contextmanager
def _not_collecting() -> Iterator[None]:
    """Imports make no garbage, and looking for it slows them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # count what is new as old, so it is not searched at once
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
