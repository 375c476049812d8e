"""A kept map output gives the bytes of a clean run, whichever way the later job partitions."""

import time
from pathlib import Path

import pytest
from msgspec.structs import replace

import peermr
from peermr.client.local.stage_loop import run_sequentially
from peermr.engine.reading.kept_maps import KeptMaps
from peermr.engine.task import Workspace
from peermr.storage.input.sources import pin
from peermr.storage.output.claims import make_claim, open_output
from peermr.storage.output.kept import Label
from peermr_protocol.records.attempts import Attempt, MapOutput, Order, Tally
from peermr_protocol.records.resuming import with_work
from peermr_protocol.records.spec import Keeping, StageKeys
from tests.support.command import write
from tests.support.engine import make_spec

mapped = []


def words(offset, line):
    mapped.append(line)
    peermr.count("lines")
    for number, word in enumerate(line.split()):
        yield (1, 1.0, (word, None), word)[number % 4], (offset % 7 + 0.1) / (number + 1)


def with_extras(offset, line):
    peermr.emit(f"length={len(line) % 3}", None, line)
    if not offset:
        name = Path(peermr.task().input_path).name
        (peermr.task().output_dir / name).write_text(line)
    yield from words(offset, line)


def total(key, values):
    yield key, sum(values)


def listed(key, values):
    yield key, list(values)


JOBS = {
    "combiner": {"combiner": total},
    "sorted values": {"sort_values": lambda value: round(value)},
    "total order": {"total_order": True},
    "partitioner": {"partitioner": lambda key, parts: len(str(key)) * (type(key) is str) % parts},
    "extras": {"mapper": with_extras},
}


def run(job, output, reducers):
    """Gives the output's files, and how many lines were mapped."""
    sources = [pin(str(path)) for path in sorted(Path().glob("in-*"))]
    spec = make_spec(job, sources, reducers=reducers, memory_bytes=128 << 10, output_format="text")
    name = f"job{len(list(Path().glob('.peermr/*/*.claim')))}"
    claim = make_claim(name, output, sources=(), overwrite=True, owned=True, part_suffix="")
    stages = tuple(StageKeys(stage.kind, f"{stage.kind}{reducers}") for stage in spec.stages)
    keeping = Keeping("incremental", stages, tuple(source.path for source in sources))
    store = open_output(claim)
    work = store.kept.take(keeping, Label("code"), store.kept.usable(keeping.mode))
    spec = with_work(replace(spec, id=name, claim=claim, keeping=keeping), work)
    mapped.clear()
    verdict = store.conclude(run_sequentially(spec, store, Path("scratch", name), job))
    assert verdict.failure is None
    assert verdict.tally.counters == {"lines": 1200}
    files = (path for path in Path(output).rglob("*") if path.is_file() and path.name != "_SUCCESS")
    return {path.relative_to(output): path.read_bytes() for path in files}, len(mapped)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in range(3):  # each fills the smallest buffer
        lines = (f"a b w{n} w{n * file % 50} c d w{n % 9} w{n + file}\n" for n in range(400))
        write(f"in-{file}", "".join(lines))


@pytest.mark.parametrize("kind", JOBS)
def test_pairs_are_partitioned_again_without_the_mapper(kind):
    job = peermr.Job(**{"mapper": words, "reducer": listed, **JOBS[kind]})
    run(job, "out", 2)
    clean, _ = run(job, "clean", 3)
    assert run(job, "out", 3) == (clean, 0)


def test_a_damaged_output_is_made_again():
    job = peermr.Job(mapper=words, reducer=listed)
    clean, _ = run(job, "out", 2)
    (kept,) = Path(".peermr/out").glob("*.kept")
    for path in (*kept.glob("*-map-1-*.part"), Path("out/part-00000")):
        with path.open("r+b") as file:
            file.write(b"?")
    assert run(job, "out", 2) == (clean, 400)
    assert run(job, "out", 2) == (clean, 0)


@pytest.mark.parametrize(("age", "is_kept"), [(0, False), (3600, True)])
def test_a_long_job_keeps_quicker_maps_unasked(age, is_kept):
    spec = make_spec(peermr.Job(mapper=words, reducer=listed), [pin("in-0")], reducers=2)
    claim = make_claim("job", "out", sources=(), overwrite=False, owned=True, part_suffix="")
    keeping = Keeping("unasked", (StageKeys("maps", "parts"),))
    spec = replace(spec, claim=claim, keeping=keeping, submitted_at=time.time() - age)
    Path("runs").write_bytes(bytes(1 << 20))
    workspace = Workspace(Path("code"), Path("scratch"), open_output(claim))
    kept = KeptMaps(spec, workspace, lambda order: Path("runs"), lambda output: None)
    order = Order(Attempt("first", "job", "map"), key="maps-key")
    kept.on_finished(order, 0.1, has_attachments=False)
    assert kept.needs_own_file == is_kept
    kept.report(MapOutput(order.attempt, "digest", Tally(), 0.1, 0.0))
    assert any(Path(".peermr").rglob("first.part")) == is_kept
