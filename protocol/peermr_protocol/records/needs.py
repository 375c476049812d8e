"""What tasks need, measured against what nodes offer."""

from collections.abc import Callable, Collection

from peermr_protocol import timing
from peermr_protocol.records.attempts import Attempt, Failure
from peermr_protocol.records.spec import ONE_SLOT, JobSpec, Needs
from peermr_protocol.records.status import NodeInfo


def needs_of(spec: JobSpec, attempt: Attempt) -> Needs:
    stage = spec.stages[attempt.stage]
    return stage.reduce_needs if attempt.kind == "reduce" else stage.map_needs


def declared_needs(spec: JobSpec) -> list[Needs]:
    """The needs of the job's tasks, other than the default of one slot."""
    found = (needs for stage in spec.stages for needs in (stage.map_needs, stage.reduce_needs))
    return [needs for needs in dict.fromkeys(found) if needs != ONE_SLOT]


def places(node: NodeInfo, needs: Needs) -> int:
    """How many such tasks the node can hold at once."""
    count = node.slots // needs.cpus
    if needs.memory_bytes:
        count = min(count, node.memory_bytes // needs.memory_bytes)
    return min(count, node.gpus // needs.gpus) if needs.gpus else count


def held_on(node: NodeInfo, needs: Needs, *, is_alone: bool) -> Needs:
    """What a task holds on a node: its needs or, if it runs alone, all that the node offers."""
    return Needs(node.slots, node.memory_bytes, node.gpus) if is_alone else needs


def lacked_memory(failure: Failure, kills: int) -> bool:
    """Whether a task or call is taken to have run out of memory. `kills` are its SIGKILLs."""
    return failure.lacked_memory or (failure.was_killed and kills >= timing.KILLS_BEFORE_ALONE)


def shortfall(nodes: Collection[NodeInfo], needs: Needs) -> str | None:
    """Why none of the nodes can hold such a task, if none can."""
    if any(places(node, needs) for node in nodes):
        return None
    offers = [(node.slots, node.gpus, node.memory_bytes) for node in nodes]
    slots, gpus, size = map(max, zip((0, 0, 0), *offers, strict=True))
    rows: list[tuple[str, str, int, int, Callable[[int], str]]] = [
        ("cpus", "--slots", needs.cpus, slots, str),
        ("gpus", "--gpus", needs.gpus, gpus, str),
        ("task_memory", "--memory", needs.memory_bytes, size, show_memory),
    ]
    for name, flag, asked, most, show in rows:
        if asked > most:
            return (
                f"{name.upper()} is more than any node offers: a task needs {name}={show(asked)}, "
                f"and the largest node has {show(most)} (see `peermr node {flag}`)"
            )
    settings = (f"{name}={show(asked)}" for name, _, asked, _, show in rows if asked)
    return f"no one node offers a task's CPUS, GPUS and TASK_MEMORY: {', '.join(settings)}"


def show_needs(needs: Needs) -> str:
    """Those beyond one slot, as users write them."""
    memory = needs.memory_bytes and show_memory(needs.memory_bytes)
    named = {"cpus": needs.cpus > 1 and needs.cpus, "task_memory": memory, "gpus": needs.gpus}
    return ", ".join(f"{name}={value!r}" for name, value in named.items() if value)


def show_memory(size_bytes: int) -> str:
    """As users write it, and rounded down, so that a node's figure can be asked for."""
    shift, unit = (30, "G") if size_bytes >> 30 else (20, "M")
    return f"{(size_bytes * 100 >> shift) / 100:.12g}{unit}" if size_bytes else "0"
