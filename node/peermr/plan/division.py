"""Dividing a plan's work into tasks: the splits of its files, and the stages of its steps."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from peermr.errors import InputError, NodeError, Refused
from peermr.notes import note
from peermr.plan.plans import Plan, StepPlan
from peermr.plan.splits import plan_splits
from peermr.plan.stages import filling_maps, plan_stages, single_maps, wants_many_maps
from peermr.plan.task_counts import FILLED_SLOTS, default_parts, default_reducers
from peermr.storage.input.sources import open_source
from peermr_protocol.records.spec import ReadOptions, Source, Span, Split, Stage

Splits = tuple[tuple[Split, ...], ...]  # for each map


class ListedInputs(NamedTuple):
    sources: list[Source]
    read: ReadOptions  # for the sources that have no options of their own
    input_numbers: list[int]  # for each source, which of the inputs it is from


class Division(NamedTuple):
    splits: Splits
    stages: tuple[Stage, ...]


def divide(
    plan: Plan,
    listed: ListedInputs,
    *,
    maps: int | None = None,
    reducers: int | None = None,
    limit: int | None = None,
) -> Division:
    """The keywords are the user's options. Raises Refused."""
    weighed = [] if limit else listed.sources  # a trial is small, whatever its files are
    input_bytes = sum(source.size for source in weighed)
    single = set() if maps else single_maps(plan, input_bytes)
    splits: list[tuple[Split, ...]] = []
    spans: dict[tuple[int, str | None], Span] = {}
    for index, step in enumerate(plan.steps):
        for name in dict.fromkeys(each.name for each in step.inputs if each.step is None):
            chosen = [n for n, source in enumerate(listed.sources) if name in (None, source.name)]
            own = _splits_of(plan, step, listed, chosen, 1 if index in single else maps, limit)
            spans[index, name] = len(splits), len(splits) + len(own)
            splits += own
    if limit is not None:
        note("limit", limit)
    stages = plan_stages(
        plan,
        spans,
        default_reducers(weighed),
        reducers,
        parts=maps or default_parts(weighed),
        later_maps=maps,
        input_bytes=input_bytes,
        single=single,
    )
    return Division(tuple(splits), stages)


def _splits_of(
    plan: Plan,
    step: StepPlan,
    listed: ListedInputs,
    chosen: Sequence[int],
    maps: int | None,
    limit: int | None,
) -> Splits:
    """For a step that reads the sources with the `chosen` numbers."""
    sources = [listed.sources[number] for number in chosen]
    filling = filling_maps(step, sum(source.size for source in sources))
    maps = 1 if limit is not None else maps or (filling if filling < FILLED_SLOTS else None)
    try:
        found = plan_splits(
            sources, listed.read, maps, open_source, many=wants_many_maps(plan, step)
        )
    except (InputError, NodeError) as error:
        raise Refused(str(error)) from error
    if len(chosen) < len(listed.sources):
        found = tuple(tuple(replace(s, source=chosen[s.source]) for s in each) for each in found)
    if limit is None:
        return found
    # Only a task that reads an input from its start can count its records.
    inputs = groupby(found[0], lambda split: listed.input_numbers[split.source])
    return tuple(tuple(splits) for _, splits in inputs) or ((),)
