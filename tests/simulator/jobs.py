"""Fake jobs. Their data says where it came from, so a result can be judged without the digests."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from peermr_protocol import timing
from peermr_protocol.records.attempts import Tally
from peermr_protocol.records.spec import BLOCK_BYTES, Code, JobSpec, Resumable, Source, Split, Stage


@dataclass
class JobPlan:
    maps: int = 4
    reducers: tuple[int, ...] = (2,)  # for each step; 0 makes it map-only
    sampled: tuple[int, ...] = ()  # the steps with a sampling stage
    shares: int = 1  # maps for each part of the step before; with no reducer, they are joined
    split_bytes: int = BLOCK_BYTES
    # What things weigh on a slow link.
    block_bytes: int = BLOCK_BYTES
    region_bytes: int = 1
    code_bytes: int = 0
    backups: bool = True
    random: tuple[str, ...] = ()  # the kinds of task that come out differently each time
    task_seconds: float = 0.2
    output: str | None = None
    overwrite: bool = False
    input_visible: bool = True
    claim_visible: bool = True
    detach: bool = False
    on_s3: bool = False
    temporary: bool = False  # it has no -o, and so cannot outlive its client
    resumes: str | None = None  # with --resume; jobs with the same name here are the same program
    client_steps: int | None = None  # after which its client dies
    max_parallel: int | None = None
    task_timeout_seconds: float | None = None
    # Given the machine and the attempt: None, "raise", "die", "hang", "bad input", "store" or
    # "poison".
    mishap: Callable = lambda machine, attempt: None


class Datum(NamedTuple):
    """A map output or a part: the task that made it, and all that the task saw."""

    stage: int
    kind: str
    index: int
    inputs: tuple[bytes, ...]
    samples: tuple[bytes, ...]
    counters: tuple
    dice: int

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
        self.stages = tuple(_stages(plan))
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

    def resumable(self):
        if self.plan.resumes is None:
            return None
        keys = tuple(f"{self.plan.resumes}-{n}" for n in range(2 * len(self.stages)))
        return Resumable(self.id, keys, "code", 0.0, resumes=True)

    def make_spec(self, now, claim):
        plan = self.plan
        source = Source("/in", plan.maps * BLOCK_BYTES, "1", blocks=self.input_blocks or None)
        starts = range(0, source.size, BLOCK_BYTES)
        splits = [(Split(0, start, start + plan.split_bytes),) for start in starts]
        self.spec = JobSpec(
            self.id,
            self.id,
            now,
            Code("file", "job.py", {"job.py": bytes(plan.code_bytes)}),
            (source,),
            tuple(splits),
            self.stages,
            claim,
            claim_visible=plan.claim_visible,
            backups=plan.backups,
            max_parallel=plan.max_parallel,
            task_timeout_seconds=plan.task_timeout_seconds,
        )

    def compute(self, order, inputs, samples):
        """A task's content, and its tally. Equal work gives equal bytes, unless it throws dice."""
        attempt = order.attempt
        dice = next(self._dice) if attempt.kind in self.plan.random else 0
        seen = tuple(inputs), tuple(samples), tuple(sorted(order.counters.items()))
        datum = Datum(attempt.stage, attempt.kind, attempt.index, *seen, dice)
        content = self._contents.setdefault(datum, f"{self.id}-d{len(self._contents)}".encode())
        self._data[content] = datum
        return content, datum.tally

    def judge(self, parts):
        """Assert that the parts are the whole result of one run. Returns that run's counters."""
        run = self._trace_back(parts)
        totals = Counter()
        inputs = samples = ()
        for number, stage in enumerate(self.stages):
            counters = tuple(sorted(totals.items()))
            maps = tuple(run.get((number, "map", n)) for n in range(stage.maps))
            reduces = tuple(run.get((number, "reduce", n)) for n in range(stage.reducers))
            assert None not in maps + reduces, f"a task of stage {number} is left out"
            for content in maps + reduces:
                datum = self._data[content]
                due = (maps, ())
                if datum.kind == "map":
                    due = inputs[datum.index :: stage.maps], samples
                    if 0 < len(inputs) < stage.maps:
                        due = (inputs[datum.index * len(inputs) // stage.maps],), samples
                assert (datum.inputs, datum.samples) == due, f"{datum} read the wrong input"
                assert datum.counters == counters, f"{datum} saw another run's counters"
                if not stage.sampling:
                    totals.update(datum.tally.counters)
            inputs, samples = (inputs, maps) if stage.sampling else (reduces or maps, ())
        assert tuple(parts) == inputs, "the output is not the last stage's parts, in order"
        return dict(totals)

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
                pending += datum.inputs + datum.samples
            assert run[task] == content, f"the output mixes two runs of task {task}"
        return run


def _stages(plan):
    inputs = plan.maps
    for step, reducers in enumerate(plan.reducers):
        if step in plan.sampled and reducers > 1:
            yield Stage(step, min(inputs, 2), 0, sampling=True)
        maps = inputs * plan.shares if step else inputs
        joins = not reducers and maps > inputs
        yield Stage(step, maps, inputs if joins else reducers, joins=joins)
        inputs = reducers or inputs


def blocks_of(content):
    """Two blocks for each part, so that half of one can be lost. Their ids spell its content."""
    return tuple(f"{content.decode()}_{half}" for half in "ab")


def content_of(blocks):
    return blocks[0].removesuffix("_a").encode()
