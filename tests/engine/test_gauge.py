"""What a task's gauge shows while the job's own functions run."""

import gzip
import json
import queue
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest

import peermr
from peermr import Job, Step
from peermr.client.local.sequential import ChildRun, run_here
from peermr.engine.reading import gauge
from peermr.engine.reading.gauge import Gauge, watching
from peermr.engine.reading.repeating import repeating
from peermr.engine.runner import TaskRunner
from tests.support.running import pairs_input, run

SEEN = SimpleNamespace(gauge=None, shares=[])


@pytest.fixture(autouse=True)
def watched(tmp_path, monkeypatch):
    def new_gauge(attempt):
        made = Gauge(attempt)
        SEEN.gauge = made if attempt else SEEN.gauge
        return made

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("peermr.engine.position.Gauge", new_gauge)
    monkeypatch.setattr("peermr.engine.gauges_seen", SEEN, raising=False)
    monkeypatch.setattr(ChildRun, "run", lambda self: run_here(self._plan))
    monkeypatch.setattr(SEEN, "shares", [])


def looker():
    """A function that finds `SEEN` itself, where a pickle would hold a copy."""

    def look(*_):
        seen = peermr.engine.gauges_seen
        seen.shares.append(seen.gauge.share)
        return []

    return look


def assert_even(calls, within=0.1):
    assert len(SEEN.shares) == calls
    assert SEEN.shares == pytest.approx([n / calls for n in range(calls)], abs=within)


def written(name, count):
    rows = [{"n": n, "text": f"{hash((n, 1)) % 10**15:015}" * 4} for n in range(count)]
    text = "".join(f"{json.dumps(row)}\n" for row in rows)
    if name == "in.records":
        return pairs_input(list(enumerate(rows)))
    if name == "in.parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), name)
    elif name == "in.csv":
        Path(name).write_text("n,text\n" + "".join(f"{r['n']},{r['text']}\n" for r in rows))
        return peermr.Input(name, format="csv")
    else:
        Path(name).write_bytes(gzip.compress(text.encode()) if "gz" in name else text.encode())
    return name


@pytest.mark.parametrize("count", [20, 6000])
@pytest.mark.parametrize("name", ["in.txt", "in.csv", "in.records", "in.parquet"])
def test_a_map_moves_evenly_through_its_input(name, count):
    run(Job(mapper=looker()), written(name, count), maps=1)
    assert_even(count)


def test_a_map_of_a_compressed_file_soon_stops_running_ahead():
    run(Job(mapper=looker()), written("in.txt.gz", 5000), maps=1)
    assert all(share <= n / 5000 for n, share in enumerate(SEEN.shares) if n > 1000)
    SEEN.shares.clear()
    run(Job(mapper=looker()), written("in.txt.gz", 20), maps=1)
    assert_even(20)


def test_a_map_moves_through_several_files_and_through_batches():
    inputs = written("a.txt", 40), written("b.txt", 20)
    run(Job(steps=[Step(batch_mapper=looker(), batch_size=5)]), *inputs, maps=1)
    assert_even(12)


@pytest.mark.parametrize("count", [40, 6000])
def test_a_reducer_moves_evenly_through_its_keys(count):
    run(Job(reducer=looker()), written("in.records", count), maps=3, reducers=1)
    assert_even(count)


def test_a_dataset_moves_evenly_through_items_and_through_a_table():
    with peermr.connect(slots=1) as cluster:
        rows = cluster.read(written("in.parquet", 40))
        rows.flat_map(looker()).collect(maps=1, sequential=True)
        assert_even(40)
        SEEN.shares.clear()
        rows.map_batches(looker(), batch_size=4).collect(maps=1, sequential=True)
        assert_even(10)


EXCHANGES = {
    "join": lambda rows, look: rows.join(rows.select("n"), on="n").flat_map(look),
    "sort": lambda rows, look: rows.sort("text").flat_map(look),
    "shuffle": lambda rows, look: rows.shuffle(seed=1).flat_map(look),
    "aggregate": lambda rows, look: (
        rows.group_by("n").aggregate(top=("text", "max")).flat_map(look)
    ),
    "groups": lambda rows, look: rows.group_by("n").map_groups(look),
}


@pytest.mark.parametrize("name", EXCHANGES)
@pytest.mark.parametrize("as_rows", [True, False])
def test_a_datasets_reducer_moves_evenly(name, as_rows):
    with peermr.connect(slots=1) as cluster:
        rows = cluster.read(written("in.parquet", 60))
        made = EXCHANGES[name](rows.map(dict) if as_rows else rows, looker())
        made.collect(maps=3, reducers=1, sequential=True)
    assert_even(60, within=0.15)


def test_a_reducer_tells_its_values_and_the_key_that_had_most(monkeypatch):
    receipts, run_reduce = [], TaskRunner.run_reduce
    monkeypatch.setattr(
        TaskRunner, "run_reduce", lambda *a: receipts.append(run_reduce(*a)) or receipts[-1]
    )
    for keys in ("abcd", "abbb"):
        job = Job(reducer=lambda key, values: [(key, len(list(values)))])
        run(job, pairs_input([(key, 1) for key in keys]), reducers=1)
    assert [(each.values, each.main_key) for each in receipts] == [(4, None), (4, "'b'")]


def test_the_pace_leaves_out_the_time_before_the_first_record(monkeypatch):
    monkeypatch.setattr(gauge.time, "monotonic", lambda: 100.0)
    own, share = Gauge(), 0.0
    assert own.look(109.0) is None
    own.follow(lambda: share)
    own.follow_key(lambda: "slow")
    assert own.look(110.0) is None
    share = 0.25
    assert (own.look(112.0), own.look(113.0)) == (18.0, None)
    assert own.slowest_key == (3.0, "slow")


def test_no_key_is_blamed_for_an_import_or_for_what_follows_the_keys(monkeypatch):
    own, key = Gauge(), "first"
    own.follow_key(lambda: key)
    monkeypatch.setitem(sys.modules, "slow_to_import", None)
    for now, key in [(0, "first"), (9, "first"), (10, "last"), (12, "last")]:  # noqa: B007
        own.look(now)
    own.follow_key(None)
    own.look(30)
    assert own.slowest_key == (2, "last")


def test_a_repeating_thread_takes_none_of_the_jobs_signals():
    def blocked():
        return signal.pthread_sigmask(signal.SIG_BLOCK, [])

    masks, own = queue.Queue(), blocked()
    with repeating(lambda: masks.put(blocked()), 0.001):
        assert signal.SIGUSR1 in masks.get(timeout=60)
        assert blocked() == own


def test_the_watching_thread_tells_of_a_gauge_that_moves():
    own, told, shares = Gauge("attempt"), queue.Queue(), iter([0.0, 0.5])
    own.follow(shares.__next__)
    with watching(lambda: own, lambda *paced: told.put(paced)):
        attempt, seconds = told.get(timeout=60)
    assert (attempt, seconds > 0) == ("attempt", True)
