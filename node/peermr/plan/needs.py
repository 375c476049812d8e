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
    """The needs in a method's `**keywords`. Any other keyword is a TypeError."""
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
    """The needs that these values declare. A refusal names the keyword in this `spelling`."""
    return Needs(
        1 if cpus is None else whole_number(spelling("cpus"), cpus, 1, MAX_CPUS),
        0 if task_memory is None else parse_size(task_memory, spelling("task_memory"), "1M"),
        0 if gpus is None else whole_number(spelling("gpus"), gpus, 0, MAX_GPUS),
    )


def only_to_load(needs: Needs) -> Needs:
    """The needs of a task that loads the job and calls none of its functions: only the memory."""
    return Needs(memory_bytes=needs.memory_bytes)


def whole_number(name: str, number: object, least: int, most: int) -> int:
    """The value of the setting of this `name`, if it is in range. Raises Refused."""
    if type(number) is not int or not least <= number <= most:
        raise Refused(f"{name} must be a whole number from {least} to {most:,}, not {show(number)}")
    return number
