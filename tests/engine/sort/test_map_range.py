"""However maps are grouped into ranges, their digests, their tallies and the parts are the same."""

import random
import threading
from contextlib import closing
from fractions import Fraction
from itertools import pairwise

import pytest

import peermr
from peermr import Job, Step
from peermr.engine.runner import TaskRunner, Workspace
from peermr.engine.sort import Region, find_regions, map_range
from peermr_protocol.records.attempts import Attempt, Failure, FinishedMap, MapOutput, Order, Tally
from tests.support.engine import each, listed, make_spec, make_staging, summed, write_input

MAPS, REDUCERS = 12, 3
GROUPINGS = [range(MAPS + 1), [0, MAPS], [0, 5, 6, MAPS], [0, 1, 3, 8, MAPS]]
LINES = "".join(f"{n * n % 211} {n}\n" for n in range(3000))


def yielding(value, key=int):
    def mapper(offset, line):
        first, second = map(int, line.split())
        peermr.count("tenths", second / 10)
        yield key(first), value(second)

    return mapper


def mean(key, values):
    values = list(values)
    yield key, sum(values) / len(values)


def counting_and_drawing(key, values):
    peermr.count("calls")
    yield key, random.choice(list(values)) + peermr.task().index


def dropping_some(key, values):
    return [] if key % 3 else [(key, max(values))]


def emitting(offset, line):
    peermr.emit("side", line, offset)
    yield len(line), 1


STEPS = {
    "ints": Step(mapper=yielding(int), combiner=summed, reducer=summed),
    "ints, listed": Step(mapper=yielding(int), combiner=summed, reducer=listed),
    "huge ints": Step(mapper=yielding(lambda n: n << 51), combiner=summed, reducer=summed),
    "floats": Step(mapper=yielding(lambda n: n / 7), combiner=summed, reducer=summed),
    "floats among ints": Step(
        mapper=yielding(lambda n: n / 7 if n // 250 % 5 == 1 else n**5),
        combiner=summed,
        reducer=summed,
    ),
    "pickled": Step(mapper=yielding(lambda n: Fraction(n, 7)), combiner=summed, reducer=listed),
    "no combiner": Step(mapper=yielding(str), reducer=listed),
    "identity": Step(mapper=yielding(lambda n: "x" * (n % 2000)), reducer=each),
    "equal keys": Step(
        mapper=yielding(int, lambda n: n % 5 if n % 2 else n % 5 * 1.0), reducer=listed
    ),
    "not associative": Step(mapper=yielding(int), combiner=mean, reducer=mean),
    "counts and draws": Step(mapper=yielding(int), combiner=counting_and_drawing, reducer=listed),
    "drops keys": Step(mapper=yielding(int), combiner=dropping_some, reducer=listed),
    "sorted values": Step(mapper=yielding(lambda n: {n % 4}), reducer=listed, sort_values=True),
    "random parts": Step(
        mapper=yielding(int), reducer=listed, partitioner=lambda key, parts: random.randrange(parts)
    ),
    "emits": Step(mapper=emitting, combiner=summed, reducer=summed),
    "some maps spill": Step(
        mapper=yielding(lambda n: [n / 7] * (300 if n // 250 % 4 == 2 else 1)),
        combiner=listed,
        reducer=listed,
    ),
}


class Stage:
    def __init__(self, step, folder, **settings):
        job, self.folder = Job(steps=[step]), folder
        sources = [write_input(folder / "in", LINES)]
        spec = make_spec(
            job, sources, maps=MAPS, reducers=REDUCERS, seeds={"random": 1}, **settings
        )
        self.runner = TaskRunner(
            spec, Workspace(folder / "code", folder, make_staging(folder)), job
        )
        self.results = []

    def close(self):
        self.runner.close()

    def path_of(self, attempt):
        return self.folder / attempt.id

    def map(self, start, end, **options):
        orders = [Order(Attempt(f"m{n}", "job", "map", index=n)) for n in range(start, end)]
        self.runner.run_maps(orders, self.path_of, self.results.append, **options)

    def outcome(self):
        outputs = [result for result in self.results if isinstance(result, MapOutput)]
        found = [(each.digest, each.tally) for output in outputs for each in output.maps]
        assert len(found) == MAPS, self.results[-1]
        for reducer in range(REDUCERS):
            regions = [
                Region(output.attempt.index, str(self.path_of(output.attempt)), *place)
                for output in outputs
                for place in find_regions(self.path_of(output.attempt), reducer)
            ]
            order = Order(Attempt(f"r{reducer}", "job", "reduce", index=reducer))
            receipt = self.runner.run_reduce(order, regions)
            found += [part.sha256 for part in (receipt.part, *receipt.extras)]
        return found


def outcome_of(step, folder, cuts, **settings):
    with closing(Stage(step, folder, **settings)) as stage:
        for start, end in pairwise(cuts):
            stage.map(start, end)
        return stage.outcome()


@pytest.mark.parametrize("memory_bytes", [256 << 20, 300_000])
@pytest.mark.parametrize("name", STEPS)
def test_no_grouping_shows(tmp_path, name, memory_bytes):
    singly, *others = (
        outcome_of(STEPS[name], tmp_path, cuts, memory_bytes=memory_bytes) for cuts in GROUPINGS
    )
    assert others == [singly] * len(others)


def test_a_digest_tells_different_pairs_apart(tmp_path):
    def digests(value):
        found = outcome_of(Step(mapper=yielding(value), reducer=listed), tmp_path, [0, MAPS])
        return [digest for digest, _ in found[:MAPS]]

    pairs = zip(digests(int), digests(lambda n: n + (n == 2999)), strict=True)
    assert [a == b for a, b in pairs] == [True] * (MAPS - 1) + [False]


def test_a_range_writes_each_key_once(tmp_path):
    with closing(Stage(STEPS["ints"], tmp_path)) as stage:
        stage.map(0, 1)
        stage.map(0, MAPS)
    one, whole = stage.results
    assert len(find_regions(stage.path_of(whole.attempt), 0)) == 1
    assert sum(whole.heat) < MAPS / 2 * sum(one.heat)


def test_a_sum_adds_the_maps_totals_one_by_one(tmp_path):
    def mapper(offset, line):
        yield "key", 0 if offset else 1e16

    def mapper_final():
        yield "key", 1

    def spelled_out(key, values):
        yield key, sum(list(values))

    def parts(reducer):
        step = Step(mapper=mapper, mapper_final=mapper_final, combiner=summed, reducer=reducer)
        return outcome_of(step, tmp_path, [0, MAPS])[MAPS:]

    assert parts(summed) == parts(spelled_out)


@pytest.mark.parametrize("sort_values", [False, True])
def test_the_maps_before_a_failure_are_kept(tmp_path, sort_values):
    fails = [True]

    def mapper(offset, line):
        yield len(line), line

    def mapper_final():
        if peermr.task().index == 4 and fails[0]:
            peermr.task().output_dir.joinpath("a\nb").symlink_to("nowhere")

    step = Step(mapper=mapper, mapper_final=mapper_final, reducer=listed, sort_values=sort_values)
    with closing(Stage(step, tmp_path)) as stage:
        stage.map(0, MAPS)
        output, failure = stage.results
        assert (len(output.maps), type(failure), failure.task) == (4, Failure, "map-4")
        fails[0] = False
        stage.map(4, MAPS)
        found = stage.outcome()
    assert found == outcome_of(step, tmp_path, [0, MAPS])


def test_a_file_whose_writing_was_interrupted_is_not_delivered(tmp_path):
    class Interrupted:
        def partition(self, *arguments):
            raise SystemExit

    delivered, attempt = [], Attempt("m0", "job", "map")
    with closing(map_range.MapRange(lambda _: tmp_path / "map", delivered.append)) as maps:
        maps.begin(attempt, STEPS["ints"], REDUCERS, [])
        maps.add(FinishedMap(attempt, "", Tally(), 0), Interrupted(), 1)
        with pytest.raises(SystemExit):
            maps.write_held()
        with pytest.raises(RuntimeError, match="cut short"):
            maps.deliver()
    assert delivered == []


def test_a_slow_map_does_not_hold_back_those_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(map_range, "HOLD_SECONDS", 0.01)
    delivered = threading.Event()

    class Results(list):
        def append(self, output):
            super().append(output)
            if output.maps[-1].attempt.index == 6:
                delivered.set()

    def mapper_init():
        assert peermr.task().index != 7 or delivered.wait(60)

    step = Step(mapper=yielding(int), mapper_init=mapper_init, combiner=mean, reducer=listed)
    with closing(Stage(step, tmp_path)) as stage:
        stage.results = Results()
        stage.map(0, MAPS, watched=True)
        found = stage.outcome()
    assert found == outcome_of(step, tmp_path, [0, MAPS])
