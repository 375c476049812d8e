"""Building the environments that jobs and calls need: a node's part, and the coordinator's.

Every node with a slot builds each of them, and holds no slot for that. Tasks go only to the nodes
that have finished, so no build counts as a task's time, and no task waits for a slow one. A build
goes on during an election. It has the id of its job, or one that `calls/router.py` gives it.
"""

from collections.abc import Callable

from peermr_protocol import events
from peermr_protocol.context import Context
from peermr_protocol.records.messages import Build, BuildState
from peermr_protocol.records.spec import Packages
from peermr_protocol.scheduler.node_table import Member, NodeTable


class NodeBuilds:
    """The builds that this node has been asked for."""

    def __init__(self, context: Context, tell: Callable[[BuildState], None]) -> None:
        self._context = context
        self._tell = tell
        self._states: dict[str, BuildState] = {}

    def report(self) -> None:
        for state in self._states.values():
            self._tell(state)

    def on_order(self, order: Build) -> None:
        for id in [id for id in self._states if id not in order.wanted]:
            del self._states[id]
            self._context.emit(events.DropBuild(id))
        for id, packages in order.wanted.items():
            if id not in self._states:
                self._states[id] = BuildState(id, "asked")
                self._context.emit(events.StartBuild(id, packages))

    def on_changed(self, state: BuildState) -> None:
        if state.id in self._states:
            self._states[state.id] = state
            self._tell(state)


class BuildOrders:
    """Keeps the builds of all nodes equal to those that are wanted."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._wanted: dict[str, Packages] = {}
        self._unsure: dict[Member, None] = {}  # those that may have other builds than the wanted

    def on_node_added(self, member: Member) -> None:
        self._unsure[member] = None

    def on_state(self, member: Member, state: BuildState) -> None:
        member.builds[state.id] = state
        self._unsure[member] = None
        self._nodes.freed[member] = None

    def ask_for(self, wanted: dict[str, Packages]) -> None:
        members = self._nodes.members
        if wanted.keys() != self._wanted.keys():
            self._wanted, self._unsure = wanted, dict.fromkeys(members.values())
        for member in self._unsure:
            is_able = members.get(member.address) is member and member.info.slots > 0
            if is_able and member.builds.keys() != wanted.keys():
                known = member.builds
                member.builds = {id: known.get(id, BuildState(id, "asked")) for id in wanted}
                self._nodes.send(member, Build(wanted))
        self._unsure.clear()
