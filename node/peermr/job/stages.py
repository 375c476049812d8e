"""From a job's steps to the stages that a cluster runs."""

import inspect
from collections.abc import Container

from msgspec.structs import replace

from peermr.errors import Refused
from peermr.job.definition import Job, Step
from peermr.job.stream_job import StreamJob
from peermr.notes import note
from peermr.plan.task_counts import FILLED_SLOTS, MAX_DEFAULT_REDUCERS, MOST_PARTS_OF_A_FOLDER
from peermr_protocol.records.spec import MAX_MAPS, MAX_REDUCERS, Stage, StageInput

# Every map reads every sample, and a sample grows with the number of reducers.
_MIN_SAMPLING_TASKS = 4
_MAX_SAMPLING_TASKS = 16
# A map that overlaps its calls should have records for this many rounds of them.
_ROUNDS = 4
_GUESSED_RECORD_BYTES = 256
# A combiner leaves the reducers little to do, and every one of them reads a region of each map.
_COMBINED_SHARE = 8
MAX_SINGLE_MAP_BYTES = 256 << 20
WAYS_TO_CUT = (
    "With -m 1 it sees every record, and with -m 64 each map starts afresh; "
    "for a cache, use functools.cache or peermr.per_worker"
)


def wants_many_maps(job: Job) -> bool:
    """Whether a small input may be cut finely for this job, to fill the slots.

    Shell commands such as `wc -l` and `tail -n +2` show where a task begins and ends.
    """
    first = job.steps[0]
    if isinstance(job, StreamJob) or _shows_its_tasks(first):
        return False
    return bool(job.reader or first.mapper or first.batch_mapper)


def remembering_mappers(job: Job) -> dict[int, str]:
    """By step, the variable for which its mapper must see all of its input.

    Whoever writes a `mapper_final` has reckoned with several maps.
    """
    found = job.memory.mappers.items()
    return {index: name for index, name in found if job.steps[index].mapper_final is None}


def single_maps(job: Job, input_bytes: int) -> set[int]:
    """The steps that get one map when the user has chosen no number. Raises Refused."""
    steps = set()
    for index, name in remembering_mappers(job).items():
        if index and (job.steps[index - 1].reducers or 1) > 1:
            continue  # it gets each of those parts whole
        place = f"`{name}`" + f" in step {index + 1}" * (len(job.steps) > 1)
        if input_bytes > MAX_SINGLE_MAP_BYTES:
            raise Refused(
                f"the mapper remembers earlier records ({place}), and the input is over "
                f"{MAX_SINGLE_MAP_BYTES >> 20} MiB. {WAYS_TO_CUT}"
            )
        note("one_map", 1, place)
        steps.add(index)
    return steps


def filling_maps(step: Step, input_bytes: int) -> int:
    """How many maps fill the slots. A task overlaps only the calls for its own records."""
    calls = step.calls_at_once
    records = _ROUNDS * calls * (step.batch_size if step.batch_mapper else 1)
    wanted = max(
        _ROUNDS * FILLED_SLOTS // calls, input_bytes // (records * _GUESSED_RECORD_BYTES), 1
    )
    return min(1 << (wanted.bit_length() - 1), FILLED_SLOTS)


def plan_stages(
    job: Job,
    maps: int,
    default_reducers: int,
    reducers: int | None = None,
    *,
    parts: int | None = None,
    later_maps: int | None = 1,
    input_bytes: int = 0,
    single: Container[int] = (),
) -> tuple[Stage, ...]:
    """`reducers` is the user's `-r`.

    It overrides the job's REDUCERS, but not the number that one of several steps asks for: such a
    step (the last of a top-k, say) is right only with that number.

    A first step with no reducer joins its maps into `parts` parts. A later step cuts each part of
    the step before it equally, so that it has at least `later_maps` maps. None fills the slots.
    A later step that is in `single` is given one part.
    """
    stages: list[Stage] = []
    read: tuple[StageInput, ...]
    source = StageInput((0, maps), splits=(0, maps))
    inputs, parts_are_chosen = maps, False
    for index, step in enumerate(job.steps):
        if index:
            # Hooks may count on seeing a whole part, where the user has chosen the parts.
            has_hooks = step.mapper_init or step.mapper_final
            keeps_parts = (parts_are_chosen and has_hooks) or index in remembering_mappers(job)
            wanted = later_maps or filling_maps(step, input_bytes)
            shares = min(-(-wanted // inputs), MAX_MAPS // inputs)
            may_be_slow = step.mapper or step.batch_mapper
            is_cut = may_be_slow and not keeps_parts and not _shows_its_tasks(step)
            maps = inputs * shares if is_cut else inputs
        if step.reducer is None:
            count = inputs if index else min(parts or maps, maps)
            count = 1 if index + 1 in single else count
            # The shuffle gathers each folder's pairs, of which every map would write a file.
            gathers = index in job.memory.scattering and maps > MOST_PARTS_OF_A_FOLDER
            count = min(count, MAX_DEFAULT_REDUCERS) if gathers and not parts else count
            joins = (count < maps or gathers) and count <= MAX_REDUCERS
            maps = maps if joins else inputs
            read = (replace(source, maps=(0, maps)),)
            stages.append(
                Stage(index, maps, count, read, "joining") if joins else Stage(index, maps, 0, read)
            )
        else:
            own = step.reducers if len(job.steps) > 1 else None
            own = 1 if index + 1 in single else own
            choices = (own, reducers, step.reducers, job.reducers)
            default = default_reducers
            if step.combiner is not None and index < len(job.steps) - 1:
                default = max(default // _COMBINED_SHARE, min(default, _COMBINED_SHARE))
            count = next((choice for choice in choices if choice is not None), default)
            parts_are_chosen = any(choice is not None for choice in choices)
            if not 1 <= count <= MAX_REDUCERS:
                raise Refused(
                    f"a job with a reducer needs 1 to {MAX_REDUCERS:,} reducers, not {count}"
                )
            read = (replace(source, maps=(0, maps)),)
            if step.total_order and count > 1:
                tasks = min(max(count // 4, _MIN_SAMPLING_TASKS), _MAX_SAMPLING_TASKS, inputs)
                read += (StageInput((0, maps), len(stages), whole=True),)
                sampled = replace(source, maps=(0, tasks))
                stages.append(Stage(index, tasks, 0, (sampled,), "sampling"))
            stages.append(Stage(index, maps, count, read))
        inputs = stages[-1].parts
        source = StageInput((0, inputs), len(stages) - 1)
    return tuple(stages)


def _shows_its_tasks(step: Step) -> bool:
    """Whether each of the step's maps may add something of its own to the output."""
    hooks_yield = step.mapper_final is not None or inspect.isgeneratorfunction(step.mapper_init)
    return step.reducer is None and hooks_yield
