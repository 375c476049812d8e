"""Dividing a plan's work into tasks: the splits of its files, and the stages of its steps."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from peermr.errors import InputError, NodeError, Refused
from peermr.notes import note
from peermr.plan.plans import Plan, StepInput, StepPlan
from peermr.plan.scans import Splits, with_scans
from peermr.plan.splits import CHECKED_FILES, Cutting, plan_splits
from peermr.plan.stages import filling_maps, most_maps, plan_stages, single_maps, wants_many_maps
from peermr.plan.task_counts import FILLED_SLOTS, default_parts, default_reducers, quick_tasks
from peermr.storage.input.sources import open_source
from peermr_protocol.records.spec import ReadOptions, Source, Span, Split, Stage


class ListedInputs(NamedTuple):
    sources: list[Source]
    read: ReadOptions  # for the sources that have no options of their own
    input_numbers: list[int]  # for each source, which of the inputs it is from
    checked_files: int = CHECKED_FILES  # of each step, before the job begins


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
    """A plan's splits and stages. The keywords are the user's options. Raises Refused."""
    weighed = [] if limit else listed.sources  # a trial is small, whatever its files are
    input_bytes = sum(source.size for source in weighed)
    single = set() if maps else single_maps(plan, input_bytes)
    splits: list[tuple[Split, ...]] = []
    spans: dict[tuple[int, str | None], Span] = {}
    scans: list[Split] = []
    numbers = defaultdict[str | None, list[int]](list)
    for number, source in enumerate(listed.sources):
        for name in {None, source.name}:
            numbers[name].append(number)
    for name, readers in _readers_of(plan).items():
        # The steps that read the same files share their cuts, since a scan fits only one set.
        sources = [listed.sources[number] for number in numbers[name]]
        most, index = max((most_maps(plan.steps[n], given, sources), n) for n, given in readers)
        count = 1 if index in single else maps
        own = _splits_of(plan, plan.steps[index], listed, numbers[name], count, most, limit)
        spans |= {(n, name): (len(splits), len(splits) + len(own.splits)) for n, _ in readers}
        splits += own.splits
        scans += own.scans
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
        most_quick=quick_tasks(weighed),
    )
    return Division(*with_scans(tuple(splits), stages, scans))


def _readers_of(plan: Plan) -> dict[str | None, list[tuple[int, StepInput]]]:
    """The inputs of files, with their steps' numbers, by their name."""
    readers = defaultdict(list)
    for index, step in enumerate(plan.steps):
        for each in step.inputs:
            if each.step is None:
                readers[each.name].append((index, each))
    return readers


def _splits_of(
    plan: Plan,
    step: StepPlan,
    listed: ListedInputs,
    chosen: Sequence[int],
    maps: int | None,
    most: int,
    limit: int | None,
) -> Cutting:
    """The splits of a step that reads the `chosen` sources. `most` bounds the default of maps."""
    sources = [listed.sources[number] for number in chosen]
    # Such a job may count on getting each compressed file whole, as it would from Hadoop.
    copies = maps is not None or not step.shows_its_tasks
    filling = filling_maps(step, sum(source.size for source in sources))
    if not maps and filling < FILLED_SLOTS and not plan.is_incremental:
        maps = filling
    maps = 1 if limit is not None else maps
    try:
        many = wants_many_maps(plan, step)
        found, scans = plan_splits(
            sources,
            listed.read,
            maps,
            open_source,
            many=many,
            copies=copies,
            most=most,
            checked_files=listed.checked_files,
            stable=plan.is_incremental and not all(each.needs_few for each in step.inputs),
            combines=step.has_combiner,
        )
    except (InputError, NodeError) as error:
        raise Refused(str(error)) from error
    if len(chosen) < len(listed.sources):
        found = tuple(tuple(replace(s, source=chosen[s.source]) for s in each) for each in found)
        scans = tuple(replace(scan, source=chosen[scan.source]) for scan in scans)
    if limit is None:
        return Cutting(found, scans)
    # Only a task that reads an input from its start can count its records.
    inputs = groupby(found[0], lambda split: listed.input_numbers[split.source])
    return Cutting(tuple(tuple(splits) for _, splits in inputs) or ((),))
