"""What users declare that a task needs: cores, memory and GPUs."""

from collections.abc import Callable
from typing import TypedDict

from peermr.errors import Refused
from peermr.showing import show
from peermr.sizes import parse_size
from peermr_protocol.records.spec import MAX_CPUS, MAX_GPUS, Needs

NEEDS_KEYWORDS = ("cpus", "task_memory", "gpus")


class NeedsOptions(TypedDict, total=False):
    """What each task or call holds while it runs."""

    cpus: int | None
    task_memory: int | str | None
    gpus: int | None


def needs_given(method: str, options: NeedsOptions) -> Needs:
    """From the further keywords of a method."""
    for name in options:
        if name not in NEEDS_KEYWORDS:
            raise TypeError(f"{method}() got an unexpected keyword argument {name!r}")
    return parse_needs(**options)


def parse_needs(
    cpus: object = None,
    task_memory: object = None,
    gpus: object = None,
    *,
    spelling: Callable[[str], str] = str,
) -> Needs:
    """None is the default. A refusal names the keyword in the given `spelling`."""
    return Needs(
        _count(spelling("cpus"), cpus, 1, MAX_CPUS),
        0 if task_memory is None else parse_size(task_memory, spelling("task_memory"), "1M"),
        _count(spelling("gpus"), gpus, 0, MAX_GPUS),
    )


def only_to_load(needs: Needs) -> Needs:
    """For a task that calls none of a step's functions. The job's import may still take memory."""
    return Needs(memory_bytes=needs.memory_bytes)


def _count(name: str, number: object, least: int, most: int) -> int:
    if number is None:
        return least
    if type(number) is not int or not least <= number <= most:
        raise Refused(f"{name} must be a whole number from {least} to {most:,}, not {show(number)}")
    return number
