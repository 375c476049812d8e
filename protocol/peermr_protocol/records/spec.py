"""What a job is. A spec is immutable, and lies in every node's ledger under its field names."""

from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal

import msgspec

# Job, attempt and block ids become file names, so nothing else may pass for one.
Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z][0-9A-Za-z_-]{0,99}\Z")]
Count = Annotated[int, msgspec.Meta(ge=0)]
Address = Annotated[str, msgspec.Meta(min_length=1, max_length=300)]
Span = tuple[Count, Count]  # the first of some numbers, and the one after the last

MAX_MAPS = 200_000
MAX_REDUCERS = 20_000
MAX_STAGES = 1_000
MAX_CPUS = 4_096
MAX_GPUS = 64
BLOCK_BYTES = 4 << 20
BLOCK_COPIES = 3
NOTE_EXAMPLES = 5


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Immutable typed data that can cross a link or lie in a file.

    An unknown field is refused: it may be a newer release's option, which must not be ignored.
    """


class Note(Record, frozen=True):
    """How many things of one kind were left out or altered on purpose, and the first few."""

    count: Count = 0
    examples: tuple[str, ...] = ()

    def __add__(self, other: "Note") -> "Note":
        examples = tuple(dict.fromkeys(self.examples + other.examples))
        return Note(self.count + other.count, examples[:NOTE_EXAMPLES])


Notes = dict[str, Note]  # by kind


class Layout(Record, frozen=True):
    """What the reader of an output's part must know, and its bytes do not say.

    The protocol carries it from writers to readers, and reads none of it.
    """

    format: str
    keyless: Count = 0  # pairs that are written as their value alone, or in `records` with None
    header: bool = False  # CSV
    guarded: Count = 0  # CSV cells that were given a ' in front
    escaped_from: Count | None = None  # text: the first line with a string written as JSON
    schema: bytes = b""  # the types of the columns, in a format whose parts must agree on them
    complete: bool = False  # with a schema: it is a file of its format, and not a draft of one


class ReadOptions(Record, frozen=True):
    encoding: str = "utf-8"
    delimiter: str | None = None  # None: told from the header
    skip_rows: Count = 0
    allow_ragged: bool = False
    rename_duplicates: bool = False
    no_header: bool = False
    quoting: str | None = None  # None: standard, but refused where the file could mean otherwise
    columns: tuple[str, ...] | None = None
    # The columns that a dataset uses, if it is known. A reader may leave out the others.
    needed: tuple[str, ...] | None = None
    expected: tuple[str, ...] = ()  # those of them whose lack is an error, which lists the others

    def needed_of(self, names: Collection[str]) -> list[str]:
        """Which of a file's columns to read."""
        if self.needed is None or any(name not in names for name in self.expected):
            return list(names)
        return [name for name in names if name in self.needed]


class Source(Record, frozen=True):
    """One of the client's files, pinned as it was at submission."""

    path: str  # absolute, or a URL
    size: Count
    version: str  # modification time and inode, or an ETag
    format: str = "lines"
    name: str | None = None  # from --input NAME=PATH
    blocks: tuple[Id, ...] | None = None  # set when nodes must read these, and never `path`
    read: ReadOptions | None = None  # where it is not the job's
    layout: Layout | None = None  # of a part of an earlier output
    seekable: bool = True  # False: its server sends it only from the start, so it is not split
    spooled: bool = False  # a temporary file of the client's, which holds items or its stdin
    # From the `key=value` folders between the named input and the file, outermost first.
    folder_columns: tuple[tuple[str, str | int | None], ...] = ()
    # If nobody chose a format: those that a file's name or content may choose in place of lines.
    may_be: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The path as users see it. A temporary one would differ from run to run."""
        return f"<{self.path.rpartition('/')[2]}>" if self.spooled else self.path


class Split(Record, frozen=True, array_like=True):
    """The records of one source that begin in the bytes from `start` up to `end`."""

    source: Count
    start: Count
    end: Count


class Folder(Record, frozen=True):
    """One of the client's folders, with what tells it from another at the same path."""

    path: str
    inode: Count
    device: Count
    boot: str  # names the machine exactly, until it restarts
    host: str
    share: str = ""  # the source of the network mount that it lies on, if any


class Packages(Record, frozen=True):
    """The exact versions of the packages that tasks get, before those of their node."""

    pins: tuple[str, ...]  # each is "name==version" or "name @ URL", and may have a marker
    python: str = ""  # the versions of Python that they are for, as in ">=3.12"


class Code(Record, frozen=True):
    """The job's functions and the files that travel with them."""

    kind: Literal["file", "pickle", "stream"]
    entry: str  # the name in `files` of the job file, the pickled steps or the shell commands
    files: dict[str, bytes]
    executables: tuple[str, ...] = ()
    large_files: dict[str, Count] = {}  # side files too big to embed: name -> index of a source
    python: str | None = None  # "3.11", when only that version can load the code
    input_classes: bytes = b""  # for a job file: the client's own classes in its input, pickled
    digest: str = ""  # of pickled steps, without what differs between two runs of one script
    folder: Folder | None = None  # the caller's, where tasks run; None gives each worker its own
    sealed: tuple[str, ...] = ()  # files that lie encrypted in a cluster's specs and blocks
    origins: dict[str, str] = {}  # the client's file or folder of each own top-level module
    stand_ins: tuple[str, ...] = ()  # modules that pickles rebuild, and whose source must not run
    libraries: tuple[str, ...] = ()  # modules that a worker may import before it loads the code
    packages: Packages | None = None


class StageInput(Record, frozen=True):
    """What some of a stage's maps read: an earlier stage's parts, or some of the job's splits.

    In a union or a join, each input has maps of its own. Inputs may also share maps, each of which
    then reads from all of them, in their order.
    """

    maps: Span
    stage: Count | None = None  # None: it is `splits`
    splits: Span = (0, 0)  # of `JobSpec.splits`
    whole: bool = False  # each of the maps reads all of it, as they do a sample of keys
    name: str | None = None  # what `task().input_name` calls a stage's parts

    def dealt(self, units: int, index: int) -> tuple[range, int, int]:
        """Which of its parts or splits a map reads, and which of how many equal shares of each."""
        first, stop = self.maps
        if not first <= index < stop:
            return range(0), 0, 1
        if self.whole:
            return range(units), 0, 1
        if units >= stop - first:
            return range(index - first, units, stop - first), 0, 1
        shares = (stop - first) // units
        unit, share = divmod(index - first, shares)
        return range(unit, unit + 1), share, shares


class Needs(Record, frozen=True):
    """What a task, or a batch of calls, holds on its node while it runs."""

    cpus: Annotated[int, msgspec.Meta(ge=1, le=MAX_CPUS)] = 1  # slots
    memory_bytes: Count = 0
    gpus: Annotated[int, msgspec.Meta(ge=0, le=MAX_GPUS)] = 0


ONE_SLOT = Needs()  # of a task that declares nothing


#   step        the maps and reducers of one of the user's steps
#   joining     a step with no reducer, in which each reduce task joins some maps' pairs
#   scan        it is the first, and makes a part by which maps can begin inside one of its splits
#   sampling    it reads a little of what the next stage reads, and writes the keys that come out
#   finishing   it follows the last step and makes the parts agree, unless they do (agreement.py)
StageKind = Literal["step", "joining", "scan", "sampling", "finishing"]


class Stage(Record, frozen=True):
    """One round of tasks that ends in a complete set of parts."""

    step: Count
    maps: Annotated[int, msgspec.Meta(ge=1, le=MAX_MAPS)]
    reducers: Annotated[int, msgspec.Meta(ge=0, le=MAX_REDUCERS)]  # 0: each map writes a part
    inputs: tuple[StageInput, ...]
    kind: StageKind = "step"
    map_needs: Needs = ONE_SLOT
    reduce_needs: Needs = ONE_SLOT
    label: str = ""  # of a dataset's step: the user's operations, in a few words
    runs_users_code: bool = True  # not so for a dataset's step that was given no function

    @property
    def users_reducers(self) -> int:
        return 0 if self.kind == "joining" else self.reducers

    @property
    def parts(self) -> int:
        return self.reducers or self.maps

    @property
    def reads_sources(self) -> bool:
        return any(each.stage is None for each in self.inputs)


class Freshness(Record, frozen=True):
    """When a worker loads the job afresh, beyond for each task of a step with a final hook."""

    steps: tuple[Count, ...] = ()  # for each task of these, whose functions remember
    watched: tuple[str, ...] = ()  # after a task that has changed a variable of such a name
    maps_are_chosen: bool = False  # if not, such a change by one of several maps fails the job


class StageKeys(Record, frozen=True, array_like=True):
    """Hashes of what all of a stage's maps depend on, and what all of its reducers do."""

    maps: str
    parts: str
    by_place: bool = True  # a map's work also depends on its index, and on the number of maps


# Whether a job uses kept work, and when it keeps its own:
#   unasked      it uses none, and keeps what costs it little, if it stops early after a long time
#   resume       it uses what stopped jobs made with any code, and keeps all if it stops early
#   incremental  it uses what the same code made, and always keeps all
KeepingMode = Literal["unasked", "resume", "incremental"]


class Keeping(Record, frozen=True):
    """How a job's tasks are told from other jobs' tasks. See task_keys.py and resuming.py."""

    mode: KeepingMode
    stages: tuple[StageKeys, ...]
    splits: tuple[str, ...] = ()  # a hash for each entry of the job's splits
    work: bytes = b""  # the packed receipts of the kept work that may fit
    blocks: tuple[Id, ...] = ()  # those that they name
    output: str = ""  # a hash of how the output's files are written
    repeats: dict[int, int] = {}  # by source: how many before it are the same file, if any are


CONTROL_FOLDER = ".peermr"


class Claim(Record, frozen=True):
    """A job's exclusive right to write an output."""

    job: Id
    output: str  # absolute, or a URL
    number: Count
    host: str  # the machine that made the claim
    replaces: bool = False
    owner: str | None = None  # the process on `host` that the job cannot outlive, if any
    part_suffix: str = ""
    resumable: Any = None  # only in claims of release 0.2
    control: str = CONTROL_FOLDER  # the folder beside the output in which the claim lies
    is_temporary: bool = False  # the output goes with its client, so it need not be synced


class JobSpec(Record, frozen=True):
    id: Id
    name: str
    submitted_at: float
    code: Code
    sources: tuple[Source, ...]
    splits: tuple[tuple[Split, ...], ...]  # for each map that reads sources
    stages: tuple[Stage, ...]
    claim: Claim
    claim_visible: bool = True  # False: parts stay on the nodes as blocks, for the client to fetch
    read: ReadOptions = ReadOptions()
    output_format: str = "text"
    partition_by: tuple[str, ...] = ()  # the columns that name the folders of a dataset's output
    output_compression: str | None = None
    raw_csv: bool = False
    max_part_bytes: Annotated[int, msgspec.Meta(ge=1)] | None = None
    input_types: bytes = b""  # the input's column types, for an output that has such types too
    params: dict[str, str] = {}
    pickled_params: dict[str, bytes] = {}  # those that are not strings
    shown_params: dict[str, str] = {}  # for its status: the first few, as short text
    memory_bytes: Count = 256 << 20
    skip_bad_records: Count = 0
    task_timeout_seconds: float | None = None
    max_parallel: Annotated[int, msgspec.Meta(ge=1)] | None = None
    backups: bool = True
    sealed_env: bytes = b""  # the tasks' environment variables, encrypted under the token
    profile: bool = False
    limit: Count | None = None  # records; each map that reads sources then has one whole input
    notes: Notes = {}  # made while planning; the job's tally begins with them
    freshness: Freshness = Freshness()
    seeds: dict[str, Count] = {}  # by module, for its shared random generator
    client: str = ""  # the connection whose workers run it; if empty, they end with the job
    shared: tuple[Id, ...] = ()  # blocks of the shared and large values that its pickles refer to
    bulk: tuple[Id, ...] = ()  # blocks that hold its code and params, if this is an outline
    keeping: Keeping | None = None  # None: it neither keeps work nor uses any

    def __post_init__(self) -> None:
        if not 1 <= len(self.stages) <= MAX_STAGES or self.stages[-1].kind in ("scan", "sampling"):
            raise ValueError(f"a job has 1 to {MAX_STAGES} stages, and ends in a step")
        if self.stages[0].step != 0:
            raise ValueError("a job starts with step 0")
        for number, stage in enumerate(self.stages):
            if not stage.inputs:
                raise ValueError(f"stage {number} has no input")
            for each in stage.inputs:
                self._check_input(number, each)
        if self.keeping is not None and len(self.keeping.stages) != len(self.stages):
            raise ValueError("a job that keeps its work has keys for each stage")
        named = [split.source for splits in self.splits for split in splits]
        if max([*named, *self.code.large_files.values()], default=-1) >= len(self.sources):
            raise ValueError("a split or side file names a source that the job does not have")

    def splits_of(self, stage: Stage, index: int) -> Iterator[tuple[int, tuple[Split, ...]]]:
        """What a map reads of the sources: each entry of `splits`, with its input's number."""
        for number, each in enumerate(stage.inputs):
            if each.stage is None:
                first, stop = each.splits
                for unit in each.dealt(stop - first, index)[0]:
                    yield number, self.splits[first + unit]

    def _check_input(self, number: int, given: StageInput) -> None:
        stage, (first, stop) = self.stages[number], given.splits
        if given.stage is None and first < stop <= len(self.splits):
            units = stop - first
        elif given.stage is not None and given.stage < number:
            units = self.stages[given.stage].parts
        else:
            raise ValueError(f"stage {number} reads neither the job's splits nor an earlier stage")
        first, stop = given.maps
        if not first < stop <= stage.maps:
            raise ValueError(f"stage {number} gives an input to maps that it does not have")
        maps = stop - first
        if stage.kind == "sampling":
            fits = maps <= units
        else:  # which keeps the input's order
            fits = maps == units if given.stage is None else maps % units == 0
        if not fits and not given.whole:
            raise ValueError(f"stage {number} cannot share {units} pieces among {maps} maps")
