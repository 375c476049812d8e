"""The arguments of `connect`, and the processes that it starts.

This module imports little, so that those start while the caller imports the rest.
"""

import socket
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NoReturn

from peermr.client.option_kinds import Size, Switch, WholeNumber
from peermr.daemon.config import MAX_SLOTS
from peermr.errors import Refused
from peermr.launch.embedded import EmbeddedCluster
from peermr.launch.node_process import NodeSize
from peermr.net.addresses import parse_addresses
from peermr.packages.requirements import GivenRequirements, read_requirements
from peermr_protocol.records.spec import MAX_GPUS

_SIZES = {
    "nodes": WholeNumber(1),
    "slots": WholeNumber(1, MAX_SLOTS),
    "memory": Size("1M"),
    "gpus": WholeNumber(0, MAX_GPUS),
}


class ClientSetup:
    """The nodes that a client is to use, and the processes that it starts for itself."""

    def __init__(
        self,
        address: str | Sequence[str] | None,
        nodes: int | None,
        slots: int | None,
        progress: bool | None = None,
        *,
        memory: int | str | None = None,
        gpus: int | None = None,
        engine: str = "cluster",
        master: str | None = None,
        requirements: GivenRequirements | None = None,
    ) -> None:
        if engine not in ("cluster", "spark"):
            raise Refused(f'`engine` is "cluster" or "spark", not {engine!r:.80}')
        if master is not None and engine != "spark":
            raise Refused('`master` names a Spark cluster, and needs engine="spark"')
        if engine == "spark" and address is not None:
            raise Refused('engine="spark" takes a `master`, and no `address`')
        if engine == "spark" and requirements is not None:
            raise Refused(
                '`requirements` does not work with engine="spark", which installs nothing'
            )
        self.requirements = read_requirements(requirements, "`requirements`")
        self.is_on_spark, self._master = engine == "spark", master
        self.spark_context: Any = None
        self._spark = ExitStack()
        if progress is not None:
            Switch().check(progress, "`progress`")
        self.progress = progress
        for name, size in {"nodes": nodes, "slots": slots, "memory": memory, "gpus": gpus}.items():
            if size is not None:
                _SIZES[name].check(size, f"`{name}`")
                if address is not None or self.is_on_spark:
                    other = "on Spark" if self.is_on_spark else "at an address"
                    raise Refused(f"`{name}` sizes a cluster of your own, and not one {other}")
        if nodes and slots and slots < nodes:
            raise Refused(f"`slots` is for all the nodes together, so it must be {nodes} or more")
        self.addresses = [] if address is None else _addresses_in(address)
        self.embedded: EmbeddedCluster | None = None
        self._is_own = address is None
        self._nodes, self._slots = nodes or 1, slots
        self._size = NodeSize.parse(memory, gpus)

    def __reduce__(self) -> NoReturn:
        """Each `Cluster` holds one, so this is the error of a function that uses its cluster."""
        raise TypeError("a cluster works only in the program that connected, not inside a task")

    def start(self) -> None:
        """Start the nodes or Spark, and the helper, unless they run. It waits for no node."""
        helper = None
        if self.is_on_spark:
            from peermr.client.local.spark import spark_context

            if self.spark_context is None:  # `map` wants no backups, and the setting is for all
                starting = spark_context(self._master, "connection", backups=False)
                self.spark_context = self._spark.enter_context(starting)
        elif self._is_own and self.embedded is None:
            helper, theirs = socket.socketpair()
            with theirs, ExitStack() as on_error:
                on_error.enter_context(helper)
                self.embedded = EmbeddedCluster(self._nodes, self._slots, self._size, helper=theirs)
                on_error.pop_all()
            self.addresses = self.embedded.addresses
        from peermr.engine.warm.helper import have_a_helper

        have_a_helper(helper)

    def end(self) -> None:
        from peermr.engine.warm.helper import end_helpers

        end_helpers()
        self.spark_context = None
        self._spark.close()
        if self.embedded is not None:
            self.embedded.close()
            self.embedded = None


def _addresses_in(address: Any) -> list[str]:
    is_several = isinstance(address, Iterable) and not isinstance(address, str)
    texts = list(address) if is_several else [address]
    if not all(isinstance(text, str) for text in texts):
        advice = f"; for processes, write connect(slots={address})" if type(address) is int else ""
        raise Refused(f'an address is a text such as "host:7470", not {address!r:.80}{advice}')
    if addresses := parse_addresses(",".join(texts)):
        return addresses
    raise Refused("the cluster's address is empty")
