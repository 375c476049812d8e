"""Which faults a seed stands for, and what each does to a cluster."""

import shutil
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random
from subprocess import Popen

from tests.support.chaos import disks
from tests.support.network import BridgedNetwork
from tests.support.nodes import NodeProcess, kill_at_once, leave_at_once

MODES = {
    "mixed": "kill, restart, stop and dismiss any nodes",
    "coordinator": "the same, but always the node that coordinates just then",
    "survivor": "kill all nodes but one at once, the coordinator among them",
    "resume": "interrupt the client, run it again with --resume, and hurt any nodes as well",
    "incremental": "the same with --incremental, after a run on an input that differed in places",
    "partition": "cut and heal links between network namespaces, and restart nodes; needs root",
    "disk": "fill nodes' disks, and delete their data folders under them; needs root",
    "calls": "calls in place of a job, with the faults of the first three, and a stopped client",
}
_NODE_FAULTS = ("kill", "kill", "restart", "restart", "restart", "stop", "stop", "leave")
INTERRUPT = "interrupt"
STOP_CLIENT = "stop the client"
_DISK_FAULTS = ("fill", "delete")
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


Blow = tuple[str, Cure | None]  # what happened, and how it is to end


def plan_faults(random: Random, mode: str, count: int, nodes: int) -> list[Fault]:
    if mode == "calls":
        faults = plan_faults(
            random, random.choice(["mixed", "coordinator", "survivor"]), count, nodes
        )
        faults.append(Fault(STOP_CLIENT, random.random(), False, random.getrandbits(32)))
        return sorted(faults, key=lambda fault: fault.progress)
    if mode == "survivor":
        kinds = ["wipe-out"]
    elif mode == "partition":
        kinds = [random.choice(_CUTS), *random.choices((*_CUTS, "restart"), k=count - 1)]
    elif mode == "disk":
        # A job rightly fails once no node can work, so one keeps its disk.
        kinds = random.choices(_DISK_FAULTS, k=min(count, nodes - 1))
    elif mode in ("resume", "incremental"):
        kinds = [INTERRUPT, *random.choices((*_NODE_FAULTS, INTERRUPT, INTERRUPT), k=count - 1)]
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


class Striker:
    def __init__(self, network: BridgedNetwork | None) -> None:
        self._network = network
        self._with_bad_disk: list[NodeProcess] = []

    def strike(self, fault: Fault, up: list[NodeProcess], coordinator: NodeProcess) -> Blow:
        """Hurt some of the nodes that are up."""
        random = Random(fault.seed)
        if fault.kind in _CUTS:
            assert self._network is not None
            story = _cut(fault.kind, random.sample(up, len(up)), self._network)
            seconds = random.choice(_PAUSE_SECONDS[1:])
            return story, Cure(seconds, "heal all links", self._network.heal)
        if fault.kind == "wipe-out":
            survivor = random.choice([node for node in up if node is not coordinator])
            kill_at_once([node for node in up if node is not survivor])
            return f"SIGKILL every node but {survivor.name}", None

        victims = [node for node in up if node not in self._with_bad_disk]
        node = coordinator if fault.at_coordinator else random.choice(victims)
        name = f"{node.name}, the coordinator" if node is coordinator else node.name
        if fault.kind in _DISK_FAULTS:
            self._with_bad_disk.append(node)
            return _hurt_disk(fault.kind, node, name, random)
        return _signal(fault.kind, node, name, random, is_last=len(up) == 1)


def stop_client(fault: Fault, client: Popen[str]) -> Blow:
    client.send_signal(signal.SIGSTOP)
    seconds = Random(fault.seed).choice(_PAUSE_SECONDS)
    wake = partial(client.send_signal, signal.SIGCONT)
    return "SIGSTOP the client", Cure(seconds, "SIGCONT the client", wake)


def _signal(kind: str, node: NodeProcess, name: str, random: Random, *, is_last: bool) -> Blow:
    if kind == "stop":
        workers_too = random.random() < 0.5
        node.freeze(workers_too=workers_too)
        story = f"SIGSTOP {name}{', with its workers' if workers_too else ''}"
        return story, Cure(random.choice(_PAUSE_SECONDS), f"SIGCONT {node.name}", node.thaw)
    if kind == "leave" and not is_last:
        leave_at_once([node])
        return f"SIGTERM {name}", None
    node.kill()
    restart = Cure(random.choice(_RESTART_SECONDS), f"start {node.name} again", node.start)
    return f"SIGKILL {name}", restart if kind == "restart" or is_last else None


def _hurt_disk(kind: str, node: NodeProcess, name: str, random: Random) -> Blow:
    seconds = random.choice(_PAUSE_SECONDS)
    if kind == "fill":
        disks.fill(node)
        cure = Cure(seconds, f"free the disk of {node.name}", partial(disks.free, node))
        return f"fill the disk of {name}", cure
    shutil.rmtree(node.data_dir, ignore_errors=True)  # the node may be making files meanwhile
    return f"delete the data folder of {name}", Cure(seconds, f"restart {node.name}", node.restart)


def _cut(kind: str, nodes: list[NodeProcess], network: BridgedNetwork) -> str:
    bridge = nodes.pop() if kind == "bridged" and len(nodes) > 2 else None
    left, right = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
    left_side, right_side = ([node.namespace for node in side] for side in (left, right))
    network.cut(left_side, right_side)
    if kind != "one-way":
        network.cut(right_side, left_side)
    these, those = (" ".join(sorted(node.name for node in side)) for side in (left, right))
    if kind == "one-way":
        return f"drop what {these} send to {those}"
    return f"cut {these} off from {those}" + (f"; {bridge.name} reaches all" if bridge else "")
