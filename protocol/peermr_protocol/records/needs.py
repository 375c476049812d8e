"""What tasks need, measured against what nodes offer."""

from collections.abc import Callable, Collection

from peermr_protocol.records.attempts import Attempt
from peermr_protocol.records.spec import JobSpec, Needs
from peermr_protocol.records.status import NodeInfo


def needs_of(spec: JobSpec, attempt: Attempt) -> Needs:
    stage = spec.stages[attempt.stage]
    return stage.reduce_needs if attempt.kind == "reduce" else stage.map_needs


def places(node: NodeInfo, needs: Needs) -> int:
    """How many such tasks the node can hold at once."""
    count = node.slots // needs.cpus
    if needs.memory_bytes:
        count = min(count, node.memory_bytes // needs.memory_bytes)
    return min(count, node.gpus // needs.gpus) if needs.gpus else count


def held_on(node: NodeInfo, needs: Needs, *, is_alone: bool) -> Needs:
    """A task that runs alone holds all that its node offers."""
    return Needs(node.slots, node.memory_bytes, node.gpus) if is_alone else needs


def shortfall(
    nodes: Collection[NodeInfo], needs: Needs, spelling: Callable[[str], str] = str
) -> str | None:
    """Why none of the nodes can hold such a task, with its settings in the given `spelling`."""
    if any(places(node, needs) for node in nodes):
        return None
    rows: list[tuple[str, str, int, int, Callable[[int], str]]] = [
        ("cpus", "--slots", needs.cpus, max((n.slots for n in nodes), default=0), str),
        ("gpus", "--gpus", needs.gpus, max((n.gpus for n in nodes), default=0), str),
    ]
    most_bytes = max((node.memory_bytes for node in nodes), default=0)
    rows.append(("task_memory", "--memory", needs.memory_bytes, most_bytes, show_memory))
    for name, flag, asked, most, show in rows:
        if asked > most:
            setting = f"{spelling(name)}={show(asked)}"
            return f"no node can hold {setting}: the most that one offers is {show(most)} ({flag})"
    settings = (f"{spelling(name)}={show(asked)}" for name, _, asked, _, show in rows if asked)
    return f"no node can hold {' and '.join(settings)} together"


def show_memory(size_bytes: int) -> str:
    """As users write it, and rounded down, so that a node's figure can be asked for."""
    shift, unit = (30, "G") if size_bytes >> 30 else (20, "M")
    return f"{(size_bytes * 100 >> shift) / 100:.12g}{unit}" if size_bytes else "0"
