"""A plan: all that must be known of a job to lay out its tasks. It holds none of its functions."""

from typing import Any

from msgspec import Struct

from peermr.plan.task_counts import FILLED_SLOTS
from peermr_protocol.records.spec import ONE_SLOT, Needs


class StepInput(Struct, frozen=True):
    """What a step reads: the parts of an earlier step, or files.

    A step with several inputs maps them all, one after the other. Without a reducer that is their
    union, and with one it can be their join: a key's values come in the order of the inputs.
    """

    step: int | None = None  # None: files
    # Of files: only those of the job's inputs that have this name. Tasks see it as `input_name`.
    name: str | None = None
    whole: bool = False  # each of the step's maps reads all of it, as the small side of a join
    slots: int = FILLED_SLOTS  # that its maps may keep busy, however small it is
    batch_items: int = 0  # its maps gather its records into batches of this size
    known_items: int | None = None  # how many records it has
    needs_few: bool = False  # of its records: the first ones, which every further map would repeat


class StepPlan(Struct, frozen=True, kw_only=True):
    inputs: tuple[StepInput, ...]
    label: str = ""  # what the user has asked of it, in a few words
    signature: str = ""  # work that was kept under another is not this step's
    runs_users_code: bool = True
    has_mapper: bool = False
    has_combiner: bool = False
    has_reducer: bool = False
    has_quick_reduces: bool = False  # they call none of the user's functions
    has_map_hooks: bool = False
    reducers: int | None = None
    least_reducers: int = 1  # by default, however small the input is
    keeps_its_reducers: bool = False  # no option overrides them, even in a job of one step
    total_order: bool = False
    sorts_values: bool = False
    orders_by_code: bool = False  # a function chooses the partitions, or the order of the values
    calls_at_once: int = 1  # of the mapper, in one task
    records_per_call: int = 1
    shows_its_tasks: bool = False  # each map may add something of its own to the output
    remembers_in: str = ""  # a variable that its mapper carries from one record to the next
    needs_fresh_loads: bool = False  # one of its functions changes a variable
    scatters: bool = False  # it has no reducer, and may emit to many folders
    only_gathers: bool = False  # its reducers do nothing but give each folder few parts
    sends_tables: bool = False  # its maps' output cannot be partitioned a second time
    sends_by_place: bool = False  # what a map sends where follows from its place among the maps
    map_needs: Needs = ONE_SLOT  # of each of its maps, whichever input that reads
    reduce_needs: Needs = ONE_SLOT  # of each task that writes a part after a shuffle


class Plan(Struct, frozen=True, kw_only=True):
    """A job's steps, in the order in which they run, and its settings. The last step's parts are
    the output. A setting that is None is left to the options, and then to a default.
    """

    steps: tuple[StepPlan, ...]
    reducers: int | None = None  # for the steps that set none
    runs_commands: bool = False
    has_reader: bool = False
    has_writer: bool = False
    input_format: str | None = None
    output_format: str | None = None
    output_compression: str | None = None
    output_suffix: str | None = None
    output_schema: Any = None  # a pyarrow.Schema
    partition_by: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()  # the names of the variables that seem never to change
    is_incremental: bool = False  # one file must not change the tasks of the others

    def __post_init__(self) -> None:
        names = {each.name for step in self.steps for each in step.inputs if each.step is None}
        if None in names and len(names) > 1:
            raise ValueError("either all of the inputs of files have a name, or none has")
        for index, step in enumerate(self.steps):
            if all(each.whole for each in step.inputs):
                raise ValueError(f"step {index + 1} has no input to divide among its maps")
            if not all(each.step is None or 0 <= each.step < index for each in step.inputs):
                raise ValueError(f"step {index + 1} reads a step that does not come before it")
