"""Fake jobs. Their data says where it came from, so a result can be judged without the digests."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from peermr.plan.scans import with_scans
from peermr.storage.output.kept import Label
from peermr_protocol import timing
from peermr_protocol.records.attempts import Tally
from peermr_protocol.records.spec import (
    BLOCK_BYTES,
    ONE_SLOT,
    Code,
    JobSpec,
    Keeping,
    Needs,
    Source,
    Split,
    Stage,
    StageInput,
    StageKeys,
)
from tests.simulator.stores.environments import packages

SCAN = -1  # in place of an input's number


class Read(NamedTuple):
    """One input of a step: an earlier step's parts, or with None the job's source."""

    step: int | None
    # "own": it has maps of its own. "whole": all the step's maps read all of it. "beside": it
    # shares the maps of the input before it, if it can be dealt among them.
    how: str = "own"


@dataclass
class JobPlan:
    maps: int = 4
    reducers: tuple[int, ...] = (2,)  # for each step; 0 makes it map-only
    sampled: tuple[int, ...] = ()  # the steps with a sampling stage
    own_steps: tuple[int, ...] = ()  # those that run none of users' code
    scanned: bool = False  # each of the source's splits is scanned first, and read with its scan
    shares: int = 1  # maps for each part of the step before; with no reducer, they are joined
    # By step, if it reads anything but the step before it. Its first input has maps of its own.
    reads: dict[int, tuple[Read, ...]] = field(default_factory=dict)
    finishing: str | None = None  # for a finishing stage: "needed" or "needless"
    needs: tuple[Needs, Needs] = (ONE_SLOT, ONE_SLOT)  # of the maps and reducers of all its steps
    split_bytes: int = BLOCK_BYTES
    # What things weigh on a slow link.
    block_bytes: int = BLOCK_BYTES
    region_bytes: int = 1
    code_bytes: int = 0
    package: str | None = None  # which nodes must build an environment for
    backups: bool = True
    random: tuple[str, ...] = ()  # the kinds of task that come out differently each time
    task_seconds: float = 0.2
    seconds_of: Callable | None = None  # given an attempt, in place of `task_seconds`
    is_paced: bool = True  # workers tell how long a task of over a second will take
    output: str | None = None
    overwrite: bool = False
    input_visible: bool = True
    claim_visible: bool = True
    detach: bool = False
    on_s3: bool = False
    temporary: bool = False  # it has no -o, and so cannot outlive its client
    resumes: str | None = None  # with --resume; jobs with the same name here are the same program
    incremental: bool = False  # in place of --resume
    edits: tuple[int, ...] = ()  # the splits that were rewritten, each as often as it is named
    client_steps: int | None = None  # after which its client dies
    max_parallel: int | None = None
    task_timeout_seconds: float | None = None
    # Given the machine and the attempt: None, "raise", "die", "hang", "bad input", "store",
    # "poison" or "out of memory".
    mishap: Callable = lambda machine, attempt: None


class Datum(NamedTuple):
    """A map output or a part: the task that made it, and all that the task saw."""

    stage: int
    kind: str
    index: int
    # Each is an input's number, a part or None for the source, a start and an end.
    inputs: tuple[tuple[int, bytes | None, int, int], ...]
    regions: tuple[bytes, ...]
    counters: tuple
    dice: int
    edits: tuple[int, ...]  # how often each split that it read had been rewritten

    @property
    def tally(self):
        return Tally({f"{self.kind}s": 1, "weight": self.dice + self.index})


class FakeJob:
    def __init__(self, id, plan, earlier=()):
        self.id = id
        self.plan = plan
        parent, name = "s3://bucket" if plan.on_s3 else "/shared", plan.output or id
        self.output, self.control = f"{parent}/{name}", f"{parent}/.peermr/{name}"
        self.has_lost_its_claim = False
        starts = range(0, plan.maps * BLOCK_BYTES, BLOCK_BYTES)
        splits = [Split(0, start, start + plan.split_bytes) for start in starts]
        self._splits, self.stages = with_scans(
            tuple(zip(splits)), _stages(plan), splits if plan.scanned else ()
        )
        self.input_blocks = () if plan.input_visible else tuple(f"in-{n}" for n in range(plan.maps))
        self.code_blocks = ()
        if plan.code_bytes > timing.BULK_BYTES:
            count = -(-plan.code_bytes // plan.block_bytes)
            self.code_blocks = tuple(f"{id}-code-{n}" for n in range(count))
        self.claim = None
        self.spec = None
        self.client = None
        self.may_be_cancelled = False
        self.mishaps = Counter()  # by task
        self._dice = itertools.count(1)
        self._contents = {}
        self._data = {}
        for job in earlier:
            if plan.resumes is not None and job.plan.resumes == plan.resumes:
                self._dice, self._contents, self._data = job._dice, job._contents, job._data

    @property
    def all_needs(self):
        return [s.map_needs for s in self.stages] + [
            s.reduce_needs for s in self.stages if s.reducers
        ]

    def needs_of(self, attempt):
        is_scan = self.stages[attempt.stage].kind == "scan"
        return ONE_SLOT if is_scan else self.plan.needs[attempt.kind == "reduce"]

    @property
    def mode(self):
        return "incremental" if self.plan.incremental else "resume"

    def keyed(self, spec, earlier, *, has_other_seeds):
        """It stands in for the client's `Keys`."""
        plan = self.plan
        stages = tuple(
            StageKeys(f"{plan.resumes}.m{n}", f"{plan.resumes}.r{n}.{sorted(plan.edits)}")
            for n in range(len(self.stages))
        )
        # Splits stand for files, but those of a scan are one file, which any edit makes new.
        whole = sorted(plan.edits) if plan.scanned else ""
        splits = tuple(f"{s.start}.{self._edits_at(s.start)}{whole}" for [s] in self._splits)
        return replace(spec, keeping=Keeping(self.mode, stages, splits)), Label("code")

    def with_same_seeds(self, index):
        return index

    def _edits_at(self, start):
        return self.plan.edits.count(start // BLOCK_BYTES)

    def _edits_of(self, inputs):
        return tuple(self._edits_at(start) for _, part, start, _ in inputs if part is None)

    def make_spec(self, now, claim):
        plan = self.plan
        source = Source("/in", plan.maps * BLOCK_BYTES, "1", blocks=self.input_blocks or None)
        self.spec = JobSpec(
            self.id,
            self.id,
            now,
            Code(
                "file",
                "job.py",
                {"job.py": bytes(plan.code_bytes)},
                packages=packages(plan.package),
            ),
            (source,),
            self._splits,
            self.stages,
            claim,
            claim_visible=plan.claim_visible,
            backups=plan.backups,
            max_parallel=plan.max_parallel,
            task_timeout_seconds=plan.task_timeout_seconds,
        )

    def compute(self, order, inputs, regions):
        """A task's content, and its tally. Equal work gives equal bytes, unless it throws dice."""
        attempt = order.attempt
        dice = next(self._dice) if attempt.kind in self.plan.random else 0
        seen = tuple(inputs), tuple(regions), tuple(sorted(order.counters.items()))
        datum = Datum(
            attempt.stage, attempt.kind, attempt.index, *seen, dice, self._edits_of(inputs)
        )
        content = self._contents.setdefault(datum, f"{self.id}-d{len(self._contents)}".encode())
        self._data[content] = datum
        return content, datum.tally

    def judge(self, parts):
        """Assert that the parts are the whole result of one run. Returns that run's counters."""
        run = self._trace_back(parts)
        totals = Counter()
        made = []  # the parts of each stage
        stages = self.stages[:-1] if self.plan.finishing == "needless" else self.stages
        for number, stage in enumerate(stages):
            counters = tuple(sorted(totals.items()))
            maps = tuple(run.get((number, "map", n)) for n in range(stage.maps))
            reduces = tuple(run.get((number, "reduce", n)) for n in range(stage.reducers))
            assert None not in maps + reduces, f"a task of stage {number} is left out"
            for content in maps + reduces:
                datum = self._data[content]
                due = (), maps
                if datum.kind == "map":
                    inputs = list(self._due_inputs(stage, datum.index, made))
                    starts = [start for _, part, start, _ in inputs if part is None]
                    if self.plan.scanned and number and starts:
                        scans = made[0][: max(starts) // BLOCK_BYTES + 1]
                        inputs[:0] = [(SCAN, part, 0, 0) for part in scans]
                    due = tuple(inputs), ()
                assert (datum.inputs, datum.regions) == due, f"{datum} read the wrong input"
                assert datum.edits == self._edits_of(datum.inputs), f"{datum} read an older input"
                assert datum.counters == counters, f"{datum} saw another run's counters"
                if stage.kind != "sampling":
                    totals.update(datum.tally.counters)
            made.append(reduces or maps)
        assert tuple(parts) == made[-1], "the output is not the last stage's parts, in order"
        return dict(totals)

    def _due_inputs(self, stage, index, made):
        """Worked out apart from the protocol's own way of dealing."""
        for number, given in enumerate(stage.inputs):
            readers = list(range(*given.maps))
            if index not in readers:
                continue
            if given.stage is None:
                starts = (n % self.plan.maps * BLOCK_BYTES for n in range(*given.splits))
                pieces = [(None, start, start + self.plan.split_bytes) for start in starts]
            else:
                shares = 1 if given.whole else max(len(readers) // len(made[given.stage]), 1)
                pieces = [
                    (part, len(part) * n // shares, len(part) * (n + 1) // shares)
                    for part in made[given.stage]
                    for n in range(shares)
                ]
            for piece, reader in zip(pieces, itertools.cycle(readers)):
                if given.whole or reader == index:
                    yield number, *piece

    def _trace_back(self, parts):
        run = {}
        pending = list(parts)
        while pending:
            content = pending.pop()
            assert content in self._data, f"{content} is no data of job {self.id}"
            datum = self._data[content]
            task = datum.stage, datum.kind, datum.index
            if task not in run:
                run[task] = content
                pending += [*datum.regions, *(part for _, part, _, _ in datum.inputs if part)]
            assert run[task] == content, f"the output mixes two runs of task {task}"
        return run


def _stages(plan):
    stages, stage_of = [], {}
    for step, reducers in enumerate(plan.reducers):
        inputs, samples, maps, units = [], [], 0, 0
        for read in plan.reads.get(step, [Read(step - 1 if step else None)]):
            if read.step is None:
                given, count, shares = {"splits": (0, plan.maps)}, plan.maps, 1
            else:
                given, shares = {"stage": stage_of[read.step]}, plan.shares
                count = stages[given["stage"]].parts
            if read.how == "whole":
                inputs.append(StageInput((0, 0), **given, whole=True))
                continue
            if read.how == "beside" and len(range(*inputs[-1].maps)) == count * shares:
                inputs.append(StageInput(inputs[-1].maps, **given))
            else:
                inputs.append(StageInput((maps, maps + count * shares), **given))
                maps, units = maps + count * shares, units + count
            samples.append(StageInput((0, min(count, 2)), **given))
        if step in plan.sampled and reducers > 1:
            inputs.append(StageInput((0, 0), len(stages), whole=True))
            tasks = max(each.maps[1] for each in samples)
            stages.append(Stage(step, tasks, 0, tuple(samples), "sampling"))
        inputs = tuple(replace(each, maps=(0, maps)) if each.whole else each for each in inputs)
        stage_of[step] = len(stages)
        if not reducers and maps > units:
            stages.append(Stage(step, maps, units, inputs, "joining"))
        else:
            stages.append(Stage(step, maps, reducers, inputs))
    if plan.finishing:
        last = StageInput((0, stages[-1].parts), len(stages) - 1)
        stages.append(Stage(len(plan.reducers), stages[-1].parts, 0, (last,), "finishing"))
    stages = [replace(each, runs_users_code=each.step not in plan.own_steps) for each in stages]
    of_maps, of_reducers = plan.needs
    return [
        replace(stage, map_needs=of_maps, reduce_needs=of_reducers if stage.reducers else ONE_SLOT)
        for stage in stages
    ]


def random_reads(random, steps):
    """Inputs for each later step, such that the last one's parts follow from all the others'."""
    reads, unread = {}, {0}
    for step in range(1, steps):
        chosen = random.sample([None, *range(step)], random.randint(1, min(step + 1, 3)))
        if step == steps - 1:
            chosen += sorted(unread - set(chosen))
        others = (Read(each, random.choice(["own", "whole", "beside"])) for each in chosen[1:])
        reads[step] = Read(chosen[0]), *others
        unread = unread - set(chosen) | {step}
    return reads


def blocks_of(content):
    """Two blocks for each part, so that half of one can be lost. Their ids spell its content."""
    name = content.decode().replace("\0", "0")  # a spoiled file holds zeros
    return tuple(f"{name}_{half}" for half in "ab")


def content_of(blocks):
    return blocks[0].removesuffix("_a").encode()
