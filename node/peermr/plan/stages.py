"""From a plan's steps to the stages that a cluster runs."""

from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from peermr.errors import Refused
from peermr.formats.compression import codec_of, suffix_of
from peermr.notes import note
from peermr.plan.plans import Plan, StepInput, StepPlan
from peermr.plan.task_counts import (
    FILE_WEIGHT,
    FILLED_SLOTS,
    MAX_DEFAULT_REDUCERS,
    MOST_PARTS_OF_A_FOLDER,
    READ_AHEAD_FILES,
    quick_tasks,
)
from peermr_protocol.records.spec import MAX_MAPS, MAX_REDUCERS, Source, Span, Stage, StageInput

# Every map reads every sample, and a sample grows with the number of reducers.
_MIN_SAMPLING_TASKS = 4
_MAX_SAMPLING_TASKS = 16
_MAX_STABLE_SAMPLING_TASKS = 512
# A map that overlaps its calls should have records for this many rounds of them.
_ROUNDS = 4
_GUESSED_RECORD_BYTES = 256
_SHORT_RECORD_BYTES = 32
_TINY_FILES_RECORD_BYTES = 1024
# A map's last batch is not full, so it should have others. But large records take long to prepare.
_BATCHES_OF_A_MAP = 2
_MOST_BYTES_FOR_BATCHES = 8 << 20
# A combiner leaves the reducers little to do, and every one of them reads a region of each map.
_COMBINED_SHARE = 8
# Of an incremental run's step whose maps could not be reused with another number.
_STABLE_REDUCERS = 32
_STABLE_QUICK_REDUCERS = 8
MAX_SINGLE_MAP_BYTES = 256 << 20
WAYS_TO_CUT = (
    "With -m 1 it sees every record, and with -m 64 each map starts afresh; "
    "for a cache, use functools.cache or peermr.per_worker"
)


def wants_many_maps(plan: Plan, step: StepPlan) -> bool:
    """Whether a small file may be cut finely for this step, to fill the slots."""
    return (plan.has_reader or step.has_mapper) and not step.shows_its_tasks


def single_maps(plan: Plan, input_bytes: int) -> set[int]:
    """The steps that get one map when the user has chosen no number. Raises Refused."""
    steps = set()
    for index, step in enumerate(plan.steps):
        earlier = (plan.steps[each.step] for each in step.inputs if each.step is not None)
        gets_chosen_parts = any((each.reducers or 1) > 1 for each in earlier)  # each of them whole
        if not step.remembers_in or gets_chosen_parts:
            continue
        place = f"`{step.remembers_in}`" + f" in step {index + 1}" * (len(plan.steps) > 1)
        if input_bytes > MAX_SINGLE_MAP_BYTES:
            raise Refused(
                f"the mapper remembers earlier records ({place}), and the input is over "
                f"{MAX_SINGLE_MAP_BYTES >> 20} MiB. {WAYS_TO_CUT}"
            )
        note("one_map", 1, place)
        steps.add(index)
    return steps


def filling_maps(step: StepPlan, input_bytes: int) -> int:
    """How many maps fill the slots. A task overlaps only the calls for its own records."""
    calls = step.calls_at_once
    records = _ROUNDS * calls * step.records_per_call
    wanted = max(
        _ROUNDS * FILLED_SLOTS // calls, input_bytes // (records * _GUESSED_RECORD_BYTES), 1
    )
    return min(1 << (wanted.bit_length() - 1), FILLED_SLOTS)


def most_maps(step: StepPlan, given: StepInput, sources: Sequence[Source]) -> int:
    """A bound on the default number of maps for one of a step's inputs of files."""
    if given.needs_few:
        return 1
    by_size = quick_tasks(sources)
    # The inputs of a union fill the slots together.
    filling = given.slots // max(sum(e.slots > 1 and not e.whole for e in step.inputs), 1)
    if not given.batch_items or by_size > FILLED_SLOTS:
        return max(filling, by_size)
    records = given.known_items or sum(_guessed_records(each, len(sources)) for each in sources)
    by_batches = records // (_BATCHES_OF_A_MAP * given.batch_items)
    by_bytes = sum(source.size for source in sources) // _MOST_BYTES_FOR_BATCHES
    return max(min(filling, max(by_batches, by_bytes)), 1)


def _guessed_records(source: Source, files: int) -> int:
    """How many records a source may have, among so many `files`. Many tiny ones have few each."""
    may_be_archive = codec_of(source.path) or suffix_of(source.path) in (".tar", ".tgz", ".zip")
    if source.format in ("files", "binary") and not may_be_archive:
        return 1
    is_tiny = files > READ_AHEAD_FILES and source.size < FILE_WEIGHT
    return 1 + source.size // (_TINY_FILES_RECORD_BYTES if is_tiny else _SHORT_RECORD_BYTES)


def plan_stages(
    plan: Plan,
    splits: Mapping[tuple[int, str | None], Span],
    default_reducers: int,
    reducers: int | None = None,
    *,
    parts: int | None = None,
    later_maps: int | None = 1,
    input_bytes: int = 0,
    single: Container[int] = (),
    most_quick: int = MAX_MAPS,
) -> tuple[Stage, ...]:
    """The stages of a plan's steps, with their numbers of maps and reducers.

    `splits` has those of each input of files, by its step and name. `reducers` is the user's -r.

    A step with no reducer joins the maps that read files into `parts` parts. The parts of earlier
    steps are cut equally, so that a step has at least `later_maps` maps. None fills the slots.
    A step that feeds one in `single` writes one part. Where tasks call no function, no default
    is above `most_quick`.

    In an incremental run, each map of files keeps a part of its own up to the first reducer.
    """
    stages: list[Stage] = []
    stage_of: dict[int, int] = {}
    with_chosen_parts: set[int] = set()
    by_file: set[int | None] = {None} if plan.is_incremental else set()  # None stands for files
    feed_single = {e.step for n, step in enumerate(plan.steps) if n in single for e in step.inputs}
    for index, step in enumerate(plan.steps):
        # So far, each input has a map for each of its parts or splits.
        inputs = []
        for each in step.inputs:
            if each.step is None:
                first, stop = span = splits[index, each.name]
                inputs.append(StageInput((0, stop - first), splits=span, whole=each.whole))
            else:
                maps = 0, stages[stage_of[each.step]].parts
                inputs.append(
                    StageInput(maps, stage_of[each.step], whole=each.whole, name=each.name)
                )
        gets_chosen_parts = any(each.step in with_chosen_parts for each in step.inputs)
        # Hooks may count on seeing a whole part, where the user has chosen the parts.
        keeps_parts = (gets_chosen_parts and step.has_map_hooks) or step.remembers_in
        is_stable = any(each.step in by_file and not each.whole for each in step.inputs)
        shares = 1
        if step.has_mapper and not (keeps_parts or step.shows_its_tasks or is_stable):
            uncut, wanted = _maps_of(inputs), later_maps or filling_maps(step, input_bytes)
            if not later_maps:
                wanted = min(wanted, max(most_quick, *(each.slots for each in step.inputs)))
            shares = max(min(-(-wanted // uncut), MAX_MAPS // uncut), 1)
        reduces = step.has_reducer and not (is_stable and step.only_gathers)
        if is_stable and not reduces and index not in feed_single:
            stages.append(_stage(index, step, inputs, 1, 0))
            has_chosen_parts = gets_chosen_parts
            by_file.add(index)
        elif reduces:
            chosen = 1 if index in feed_single else _chosen_reducers(plan, step, reducers)
            default = _default_reducers(plan, index, default_reducers)
            default = min(default, most_quick) if step.has_quick_reduces else default
            if is_stable and step.sends_tables and not step.sends_by_place:
                default = _STABLE_QUICK_REDUCERS if step.has_quick_reduces else _STABLE_REDUCERS
            count = default if chosen is None else chosen
            samples_each = is_stable and not step.sends_by_place
            stages += _with_reducers(index, step, inputs, shares, count, len(stages), samples_each)
            has_chosen_parts = chosen is not None
        else:
            stages.append(
                _with_no_reducer(index, step, inputs, shares, parts, index in feed_single)
            )
            has_chosen_parts = gets_chosen_parts
        if has_chosen_parts:
            with_chosen_parts.add(index)
        stage_of[index] = len(stages) - 1
    return tuple(stages)


def _chosen_reducers(plan: Plan, step: StepPlan, option: int | None) -> int | None:
    """The number of reducers that the user has chosen for a step, if any.

    `-r` overrides the job's REDUCERS, but not the number that one of several steps asks for:
    such a step (the last of a top-k, say) is right only with that number.
    """
    is_kept = step.keeps_its_reducers or len(plan.steps) > 1
    choices = (step.reducers if is_kept else None, option, step.reducers, plan.reducers)
    return next((choice for choice in choices if choice is not None), None)


def _default_reducers(plan: Plan, index: int, default: int) -> int:
    if plan.steps[index].has_combiner and index < len(plan.steps) - 1:
        return max(default // _COMBINED_SHARE, min(default, _COMBINED_SHARE))
    return max(default, plan.steps[index].least_reducers)


def _with_reducers(
    index: int,
    step: StepPlan,
    inputs: list[StageInput],
    shares: int,
    reducers: int,
    number: int,
    samples_each: bool,
) -> list[Stage]:
    """The step's stages, of which the first will have this `number`.

    With `samples_each`, each map has a sampling task of its own, which can be reused as it can.
    """
    if not 1 <= reducers <= MAX_REDUCERS:
        raise Refused(f"a job with a reducer needs 1 to {MAX_REDUCERS:,} reducers, not {reducers}")
    if not step.total_order or reducers == 1:
        return [_stage(index, step, inputs, shares, reducers)]
    most = max(each.maps[1] for each in inputs if not each.whole)
    tasks = min(max(reducers // 4, _MIN_SAMPLING_TASKS), _MAX_SAMPLING_TASKS, most)
    tasks = most if samples_each and most <= _MAX_STABLE_SAMPLING_TASKS else tasks
    sampled = (replace(e, maps=(0, tasks if e.whole else min(tasks, e.maps[1]))) for e in inputs)
    sample = StageInput((0, tasks), number, whole=True)
    return [
        Stage(index, tasks, 0, tuple(sampled), "sampling", step.map_needs, label=step.label),
        _stage(index, step, [*inputs, sample], shares, reducers),
    ]


def _with_no_reducer(
    index: int,
    step: StepPlan,
    inputs: list[StageInput],
    shares: int,
    parts_of_files: int | None,
    has_one_part: bool,
) -> Stage:
    maps, of_files = _maps_of(inputs, shares), _maps_of([e for e in inputs if e.stage is None])
    parts = _maps_of(inputs) - of_files + min(parts_of_files or of_files, of_files)
    parts = 1 if has_one_part else parts
    # The shuffle gathers each folder's pairs, of which every map would write a file.
    gathers = step.scatters and maps > MOST_PARTS_OF_A_FOLDER
    parts = min(parts, MAX_DEFAULT_REDUCERS) if gathers and not parts_of_files else parts
    if (parts < maps or gathers) and parts <= MAX_REDUCERS:
        return replace(_stage(index, step, inputs, shares, parts), kind="joining")
    return _stage(index, step, inputs, 1, 0)


def _maps_of(inputs: Sequence[StageInput], shares: int = 1) -> int:
    """How many maps the inputs get, if each earlier part is cut into so many `shares`."""
    return sum(e.maps[1] * (1 if e.stage is None else shares) for e in inputs if not e.whole)


def _stage(
    index: int, step: StepPlan, inputs: Sequence[StageInput], shares: int, reducers: int
) -> Stage:
    """A stage in which each input gets the maps after those of the input before it."""
    maps, first, placed = _maps_of(inputs, shares), 0, []
    if maps > MAX_MAPS:
        raise Refused(f"step {index + 1} would have {maps:,} maps, and the limit is {MAX_MAPS:,}")
    for each in inputs:
        stop = first + _maps_of([each], shares)
        placed.append(replace(each, maps=(0, maps) if each.whole else (first, stop)))
        first = stop
    stage = Stage(index, maps, reducers, tuple(placed), map_needs=step.map_needs, label=step.label)
    stage = replace(stage, runs_users_code=step.runs_users_code)
    return replace(stage, reduce_needs=step.reduce_needs) if reducers else stage
