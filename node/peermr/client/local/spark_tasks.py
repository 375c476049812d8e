"""Running a job on Spark: the executors' side.

Each of Spark's tasks is one of the engine's. Spark's shuffle carries a map's finished regions as
opaque pieces, so the order of keys and values, and with it the output's bytes, stay peermr's own.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from peermr.client.local.stage_loop import as_declared
from peermr.engine.runner import TaskRunner, Workspace
from peermr.engine.sort import Region, find_regions
from peermr.job.sharing.stored import look_in
from peermr.storage.output.claims import open_output
from peermr_protocol import wire
from peermr_protocol.records.attempts import Attempt, Failure, MapOutput, Receipt, TaskKind
from peermr_protocol.records.lineage import (
    Basis,
    map_order,
    map_totals,
    reduce_order,
)
from peermr_protocol.records.resuming import Reuse
from peermr_protocol.records.spec import JobSpec, Needs

T = TypeVar("T")

_PIECE_BYTES = 128 << 10  # pyspark may hold a thousand of them before it looks at its memory
_FAILURE = re.compile(r"peermr-failure:([0-9a-f]+)")


class _Piece(NamedTuple):
    region: tuple[int, int]  # the map's index, and the offset in its output: so they sort in order
    region_size: int
    start: int
    data: bytes


@dataclass(frozen=True)
class StageTasks:
    shared_spec: Any  # a broadcast of the JobSpec
    stage: int
    basis: Basis

    def map(self, index: int) -> Iterator[Receipt | tuple[int, MapOutput | _Piece]]:
        """A receipt in a stage with no shuffle; else what goes to each reducer."""
        spec = self.shared_spec.value
        with self._runner(spec.stages[self.stage].map_needs) as (runner, folder):
            order = map_order(spec, self.basis, self._attempt("map", index))
            order = Reuse(spec).keyed(self.basis, order)
            result: MapOutput | Receipt = _checked(runner.run_map(order, path := folder / "runs"))
            if isinstance(result, Receipt):
                yield result
                return
            for reducer in range(spec.stages[self.stage].reducers):
                yield reducer, result
                for piece in _pieces(path, index, reducer):
                    yield reducer, piece

    def reduce(self, index: int, items: Iterable[tuple[int, MapOutput | _Piece]]) -> list[Receipt]:
        needs = self.shared_spec.value.stages[self.stage].reduce_needs
        with self._runner(needs) as (runner, folder):
            outputs, regions = _assemble((item for _, item in items), folder / "regions")
            order = reduce_order(self.basis, self._attempt("reduce", index), map_totals(outputs))
            order = Reuse(self.shared_spec.value).keyed(self.basis, order)
            return [_checked(runner.run_reduce(order, regions))]

    @contextmanager
    def _runner(self, needs: Needs) -> Iterator[tuple[TaskRunner, Path]]:
        from pyspark import SparkFiles

        spec = self.shared_spec.value
        if reason := unmet_packages(spec):
            _checked(Failure("node", reason))
        look_in(SparkFiles.getRootDirectory())
        # Spark sweeps this folder, also after a task that it has killed.
        local = os.environ["SPARK_LOCAL_DIRS"].split(",")[0]
        with tempfile.TemporaryDirectory(prefix="peermr-", dir=local) as name:
            folder = Path(name).resolve()
            workspace = Workspace(folder / "code", folder, open_output(spec.claim))
            with as_declared(needs), closing(TaskRunner(spec, workspace)) as runner:
                yield runner, folder

    def _attempt(self, kind: TaskKind, index: int) -> Attempt:
        from pyspark import TaskContext

        task, spec = TaskContext.get(), self.shared_spec.value
        name = f"spark-{task.taskAttemptId()}"
        return Attempt.of(spec, name, kind, self.stage, index, task.attemptNumber(), self.basis.id)


def unmet_packages(spec: JobSpec) -> str | None:
    """Spark installs nothing, so the driver and each executor must have the job's packages."""
    if spec.code.packages is None:
        return None
    from peermr.packages.installed import lacking, own_distributions

    if missing := lacking(spec.code.packages.pins, own_distributions()):
        return (
            "on Spark, nothing installs the packages of a `# /// script` block, and "
            f"{sys.executable} lacks {', '.join(missing)}"
        )
    return None


def _pieces(path: Path, index: int, reducer: int) -> Iterator[_Piece]:
    with open(path, "rb") as file:
        for offset, size in find_regions(path, reducer):
            file.seek(offset)
            for start in range(0, size, _PIECE_BYTES):
                data = file.read(min(_PIECE_BYTES, size - start))
                yield _Piece((index, offset), size, start, data)


def _assemble(
    items: Iterable[MapOutput | _Piece], path: Path
) -> tuple[list[MapOutput], list[Region]]:
    """Put pieces that come in any order back together in a file. Both lists are in map order."""
    outputs: list[MapOutput] = []
    regions: dict[tuple[int, int], Region] = {}
    end = 0
    with open(path, "wb") as file:
        for item in items:
            if isinstance(item, MapOutput):
                outputs.append(item)
                continue
            if item.region not in regions:
                regions[item.region] = Region(item.region[0], str(path), end, item.region_size)
                end += item.region_size
            file.seek(regions[item.region].offset + item.start)
            file.write(item.data)
    outputs.sort(key=lambda output: output.attempt.index)
    return outputs, [regions[place] for place in sorted(regions)]


def _checked(result: T | Failure) -> T:
    """Only an exception makes Spark retry or give up, and only its text reaches the driver."""
    if isinstance(result, Failure):
        raise RuntimeError(f"{result.message}\npeermr-failure:{wire.pack(result).hex()}")
    return result


def failure_in(text: str) -> Failure | None:
    """The task's Failure, from the text of the error that ended a Spark job."""
    found = _FAILURE.findall(text)
    return wire.unpack(bytes.fromhex(found[-1]), Failure) if found else None
