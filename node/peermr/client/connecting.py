"""`connect`. It imports little, so that other processes start while the caller loads the rest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from peermr.client.option_kinds import Switch, WholeNumber
from peermr.errors import Refused
from peermr.launch.embedded import EmbeddedCluster
from peermr.net.addresses import parse_addresses

if TYPE_CHECKING:
    from peermr.client.api import Cluster


class ClientSetup:
    """The nodes that a client is to use, and the processes that it starts for itself."""

    def __init__(
        self,
        address: str | Sequence[str] | None,
        nodes: int | None,
        slots: int | None,
        progress: bool | None = None,
    ) -> None:
        if progress is not None:
            Switch().check(progress, "`progress`")
        self.progress = progress
        for name, size in (("nodes", nodes), ("slots", slots)):
            if size is not None:
                WholeNumber(1).check(size, f"`{name}`")
                if address is not None:
                    raise Refused(
                        f"`{name}` sizes a cluster of your own, and not one at an address"
                    )
        self.addresses: list[str] = []
        if address is not None:
            self.addresses = parse_addresses(
                address if isinstance(address, str) else ",".join(address)
            )
            if not self.addresses:
                raise Refused("the cluster's address is empty")
        self.embedded: EmbeddedCluster | None = None
        self._is_own = address is None
        self._nodes, self._slots = nodes or 1, slots

    def start(self) -> None:
        """Start those that are not running, and wait for none."""
        if self._is_own and self.embedded is None:
            self.embedded = EmbeddedCluster(self._nodes, self._slots)
            self.addresses = self.embedded.addresses
        from peermr.job.travel.apart import start_a_helper

        start_a_helper()

    def end(self) -> None:
        from peermr.job.travel.apart import end_helpers

        end_helpers()
        if self.embedded is not None:
            self.embedded.close()
            self.embedded = None


def connect(
    address: str | Sequence[str] | None = None,
    *,
    nodes: int | None = None,
    slots: int | None = None,
    progress: bool | None = None,
) -> "Cluster":
    """Connect to the cluster at `address`: "host:7470", or several of those.

    With no address, start one on this machine, which ends with the connection: `nodes` nodes
    (default 1) that run `slots` tasks at once between them (default: one for each core).
    `progress` is for the jobs that do not say: by default, bars on a terminal or in a notebook.
    Raises ClusterUnreachable if no node answers.
    """
    setup = ClientSetup(address, nodes, slots, progress)
    try:
        setup.start()
        from peermr.client.api import Cluster

        return Cluster(setup)
    except BaseException:
        setup.end()
        raise
