"""Which faults a seed stands for, and what each does to a cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from tests.support.network import BridgedNetwork
from tests.support.nodes import NodeProcess, kill_at_once

MODES = {
    "mixed": "kill, restart, stop and dismiss any nodes",
    "coordinator": "the same, but always the node that coordinates just then",
    "survivor": "kill all nodes but one at once, the coordinator among them",
    "partition": "cut and heal links between network namespaces, and restart nodes; needs root",
}
_NODE_FAULTS = ("kill", "kill", "restart", "restart", "restart", "stop", "stop", "leave")
_CUTS = ("split", "split", "one-way", "bridged")
# The longest outlasts the silence after which a node counts as lost. The others go unnoticed.
_PAUSE_SECONDS = (0.3, 1.0, 4.5)
_RESTART_SECONDS = (0.0, 0.0, 0.5)
# The first fault comes early enough to be sure to land. The others may fall up to the very end.
_FIRST_PROGRESS = 0.6


@dataclass(frozen=True)
class Fault:
    kind: str
    progress: float  # it is due once this share of the job's tasks is done
    at_coordinator: bool
    seed: int  # for what is chosen when it strikes


@dataclass(frozen=True)
class Cure:
    after_seconds: float = field(compare=False)  # so a second cut puts off the one healing
    story: str
    apply: Callable[[], None]


def plan_faults(random: Random, mode: str, count: int) -> list[Fault]:
    if mode == "survivor":
        kinds = ["wipe-out"]
    elif mode == "partition":
        kinds = [random.choice(_CUTS), *random.choices((*_CUTS, "restart"), k=count - 1)]
    else:
        kinds = random.choices(_NODE_FAULTS, k=count)
    shares = [
        random.uniform(0.05, _FIRST_PROGRESS),
        *(random.uniform(0.2, 1.05) for _ in kinds[1:]),
    ]
    return [
        Fault(kind, min(share, 1.0), mode == "coordinator", random.getrandbits(32))
        for kind, share in zip(kinds, sorted(shares), strict=True)
    ]


def strike(
    fault: Fault, up: list[NodeProcess], coordinator: NodeProcess, network: BridgedNetwork | None
) -> tuple[str, Cure | None]:
    """Hurt some of the nodes that are up. Returns what happened, and how it is to end."""
    random = Random(fault.seed)
    if fault.kind in _CUTS:
        assert network is not None
        story = _cut(fault.kind, random.sample(up, len(up)), network)
        return story, Cure(random.choice(_PAUSE_SECONDS[1:]), "heal all links", network.heal)
    if fault.kind == "wipe-out":
        survivor = random.choice([node for node in up if node is not coordinator])
        kill_at_once([node for node in up if node is not survivor])
        return f"SIGKILL every node but {survivor.name}", None

    node = coordinator if fault.at_coordinator else random.choice(up)
    name = f"{node.name}, the coordinator" if node is coordinator else node.name
    if fault.kind == "stop":
        workers_too = random.random() < 0.5
        node.freeze(workers_too=workers_too)
        story = f"SIGSTOP {name}{', with its workers' if workers_too else ''}"
        return story, Cure(random.choice(_PAUSE_SECONDS), f"SIGCONT {node.name}", node.thaw)
    is_last = len(up) == 1
    if fault.kind == "leave" and not is_last:
        node.leave()
        return f"SIGTERM {name}", None
    node.kill()
    restart = Cure(random.choice(_RESTART_SECONDS), f"start {node.name} again", node.start)
    return f"SIGKILL {name}", restart if fault.kind == "restart" or is_last else None


def _cut(kind: str, nodes: list[NodeProcess], network: BridgedNetwork) -> str:
    bridge = nodes.pop() if kind == "bridged" and len(nodes) > 2 else None
    left, right = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
    for one in left:
        for other in right:
            network.cut(one.namespace, other.namespace)
            if kind != "one-way":
                network.cut(other.namespace, one.namespace)
    these, those = (" ".join(sorted(node.name for node in side)) for side in (left, right))
    if kind == "one-way":
        return f"drop what {these} send to {those}"
    return f"cut {these} off from {those}" + (f"; {bridge.name} reaches all" if bridge else "")
