"""Running one step of a dataset in this process, on files that each hold one given batch."""

import math
import tempfile
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
from hypothesis import strategies as st
from msgspec.structs import replace

from peermr.client.local.stage_loop import run_sequentially
from peermr.formats.arrow.to_python import to_rows
from peermr.formats.interface import InputFile
from peermr.formats.records import WHOLE_FILE, RecordsWriter, read_stored
from peermr.job.as_plan import plan_of
from peermr.job.operations.origins import Origin
from peermr.job.operations.steps import DatasetInput, DatasetJob, ReadSource
from peermr.plan.stages import plan_stages
from peermr.storage.input.sources import pin
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.spec import Claim, Code, JobSpec, ReadOptions, Split
from tests.support.engine import make_staging

HERE = Origin("test", "here.py", 1)
MEMORIES = st.sampled_from([1 << 26, 20_000, 1000])

_NOON = datetime(2026, 10, 25, 12, tzinfo=UTC)
_INSTANTS = [_NOON + timedelta(hours=hours) for hours in (-12, -11, 0)]  # the clocks go back
# Each type with a few values, of which some equal those of other types.
KEY_TYPES = {
    pa.int32(): [-1, 0, 1, 2, 7],
    pa.int64(): [-1, 0, 1, 7, 2**53 + 1, -(2**63)],
    pa.uint64(): [0, 1, 2**64 - 1],
    pa.float64(): [-0.0, 0.0, 1.0, 1.5, math.nan, math.inf, float(2**53)],
    pa.decimal128(25, 1): [Decimal("1.0"), Decimal("1.5"), Decimal(f"{2**70}.0")],
    pa.bool_(): [False, True],
    pa.string(): ["", "7", "a", "a\0", "ab", "é"],
    pa.dictionary(pa.int8(), pa.string()): ["7", "a", "b"],
    pa.string_view(): ["a", "longer than a view holds"],
    pa.binary(): [b"", b"a", b"\xff"],
    pa.date32(): [date.min, _NOON.date()],
    pa.timestamp("us"): [datetime.max, _NOON.replace(tzinfo=None)],
    pa.timestamp("us", "UTC"): _INSTANTS,
    pa.timestamp("ms", "Europe/Berlin"): [
        t.astimezone(ZoneInfo("Europe/Berlin")) for t in _INSTANTS
    ],
    pa.timestamp("ns"): [pd.Timestamp(_NOON.replace(tzinfo=None)), *map(pd.Timestamp, (-1, 0, 1))],
    pa.duration("s"): [timedelta(days=-1), timedelta(), timedelta(days=200_000)],
    pa.time64("us"): [time(), time(1, 2, 3, 4), time.max],
    pa.uuid(): [UUID(int=1), UUID(int=2**127)],
    pa.list_(pa.int64()): [[], [1], [1, 2]],
}


def columns(kind, count, values=None):
    cells = st.sampled_from([*(values or KEY_TYPES[kind]), None])
    return st.lists(cells, min_size=count, max_size=count).map(lambda own: pa.array(own, kind))


def as_rows(batches):
    return [batch if isinstance(batch, list) else to_rows(batch) for batch in batches]


def rows_in(batches):
    return [row for batch in as_rows(batches) for row in batch]


def shown(items):
    """What is equal only for the same values of the same classes, and also for NaN."""
    return list(map(repr, items))


@dataclass
class RanSteps:
    verdict: Verdict
    stored: list[list]  # each part's lists and tables

    @property
    def parts(self):
        assert self.verdict.state == "succeeded", self.verdict.failure
        return list(map(rows_in, self.stored))

    @property
    def items(self):
        return [item for part in self.parts for item in part]

    @property
    def schemas(self):
        """None stands for a list."""
        assert self.parts
        return {getattr(batch, "schema", None) for part in self.stored for batch in part}


def reading(name, **fields):
    return DatasetInput(source=ReadSource(origin=HERE, name=name), **fields)


def run_steps(steps, *, reducers=1, memory=1 << 26, **files):
    """Each keyword of `files` names a source, and has a batch for each of its maps."""
    job = DatasetJob(steps)
    with tempfile.TemporaryDirectory() as name:
        folder, sources, spans = Path(name), [], {}
        for source, batches in files.items():
            span = len(sources), len(sources) + len(batches)
            spans |= {(step, source): span for step in range(len(steps))}
            for batch in batches:
                sources.append(replace(_written(folder / f"in-{len(sources)}", batch), name=source))
        spec = JobSpec(
            id="job",
            name="job",
            submitted_at=0,
            code=Code("pickle", "", {}),
            sources=tuple(sources),
            splits=tuple((Split(n, 0, source.size),) for n, source in enumerate(sources)),
            stages=plan_stages(plan_of(job), spans, reducers, reducers),
            claim=Claim("job", "", 0, ""),
            output_format="records",
            memory_bytes=memory,
        )
        staging = make_staging(folder)
        ran = RanSteps(run_sequentially(spec, staging, folder, job), [])
        for part in ran.verdict.parts:
            with staging.open_part(part) as file:
                stored = read_stored(InputFile(file, part.name, ReadOptions()), 0, WHOLE_FILE)
                ran.stored.append([each[1] if type(each) is tuple else each for each in stored])
        return ran


def _written(path, batch):
    with path.open("wb") as file:
        writer = RecordsWriter(file.write)
        if isinstance(batch, list):
            writer.write([None] * len(batch), batch)
        else:
            writer.write_table(batch)
        writer.close()
    return replace(pin(str(path)), format="records")
