"""From a dataset to its steps, columns and tasks. Nothing runs."""

import functools
import gzip
import random
from pathlib import Path

import pytest

import peermr
from peermr.client.planning import pack, plan_job
from peermr.dataset.actions import launch_of
from peermr.dataset.planning import MAX_STEPS, plan_steps
from peermr.dataset.sources import node_of_read, node_of_values
from peermr_protocol.records.spec import ONE_SLOT, Needs


def read(path="in.csv", types=None):
    return peermr.Dataset(None, node_of_read([path], None, None, types, {}))


def steps_of(dataset):
    return plan_steps(dataset._node).steps


def lines_of(dataset):
    return [" ".join(line.split()) for line in dataset.explain().splitlines()]


def spec_of(dataset, **options):
    job, inputs, options = launch_of(dataset._node, options)
    return plan_job(pack(job, options, inputs), inputs, "out", options).draft


def shapes_of(dataset, **options):
    stages = spec_of(dataset, **options).stages
    return [(stage.maps, stage.reducers) for stage in stages if stage.kind == "step"]


async def fetch(item):
    return item


class Model:
    def __init__(self):
        raise AssertionError("only a worker makes one")

    def __call__(self, batch):
        return batch


def test_neighbours_are_fused_on_both_sides_of_a_shuffle():
    counts = read("a").map(str.strip).filter(len).group_by(len).count().map(sum).sort().map(str)
    assert lines_of(counts) == [
        "step 1",
        "read read('a') -> map(str.strip) -> filter(len)",
        "shuffle group_by(len).count()",
        "then map(sum)",
        "step 2",
        "read step 1",
        "shuffle sort()",
        "then map(str)",
    ]


def test_a_method_leaves_its_dataset_as_it_was():
    lines = read().map(len)
    before = lines.explain()
    lines.map(str).union(lines).distinct().explain()
    assert lines.explain() == before


def test_the_sides_of_a_union_stay_in_order_and_each_gets_what_follows():
    joined = read("a").map(len).union(read("b")).map(str).join(read("c").union(read("d")), "k")
    assert lines_of(joined) == [
        "step 1",
        "right read('c')",
        "right read('d')",
        "left read('a') -> map(len) -> map(str)",
        "left read('b') -> map(str)",
        "shuffle join(on='k')",
    ]


def test_what_is_used_twice_is_made_once_but_plain_files_are_read_twice():
    made, plain = read("a").map(dict), read("b").select("k")
    assert lines_of(made.join(made.filter(len), "k")) == [
        "step 1",
        "read read('a') -> map(dict)",
        "step 2",
        "right step 1 -> filter(len)",
        "left step 1",
        "shuffle join(on='k')",
    ]
    steps, files = plan_steps(plain.join(plain.map(dict), "k")._node)
    assert [[len(each.chain) for each in step.inputs] for step in steps] == [[2, 1]]
    assert len(files) == 1


def test_a_broadcast_side_is_stored_once_and_read_whole():
    small = read("small").map(dict)
    left = read("a").union(read("b"))
    first, last = steps_of(left.join(small, "k", broadcast=True).join(small, "j", broadcast=True))
    assert (first.exchange, last.exchange) == (None, None)
    assert [(each.whole, [link.right for link in each.chain]) for each in last.inputs] == [
        (False, [2, 2]),
        (False, [2, 2]),
        (True, []),
    ]
    assert last.inputs[2].source == 0


GPU, CORES = Needs(gpus=1), Needs(cpus=2)


@pytest.mark.parametrize(
    ("build", "needs"),
    [
        (lambda d: d.map(id).map(id, gpus=1).map(id), [ONE_SLOT, GPU, ONE_SLOT]),
        (lambda d: d.select("a").map(id, gpus=1).drop("a").filter(id, gpus=1), [GPU]),
        (lambda d: d.map(id, gpus=1).map(id, cpus=2), [GPU, CORES]),
        (lambda d: d.map(id, gpus=1).union(read()), [GPU, ONE_SLOT]),
        (lambda d: d.map(id, gpus=1).union(read().map(id, gpus=1)), [GPU]),
        (lambda d: d.map(id, gpus=1).sort("a"), [(GPU, ONE_SLOT)]),
        (lambda d: d.map(id, gpus=1).sort(len), [GPU, (ONE_SLOT, ONE_SLOT)]),
        (lambda d: d.sort().map(id, gpus=1), [(ONE_SLOT, ONE_SLOT), GPU]),
        (lambda d: d.repartition(2).map(id, gpus=1), [(ONE_SLOT, GPU)]),
        (lambda d: d.group_by("a").map_groups(max, cpus=2).map(id), [(ONE_SLOT, CORES), ONE_SLOT]),
    ],
)
def test_a_function_is_not_fused_with_one_that_has_other_needs(build, needs):
    steps = steps_of(build(read()))
    assert [(s.map_needs, s.reduce_needs) if s.exchange else s.map_needs for s in steps] == needs


@pytest.mark.parametrize(
    "build",
    [
        lambda d: d.distinct().map(fetch),
        lambda d: d.distinct().map(id, concurrency=8),
        lambda d: d.distinct().map_batches(Model),
        lambda d: d.limit(100).map(id),
    ],
)
def test_a_slow_function_is_not_left_to_a_few_reduces(build):
    last = steps_of(build(read()))[-1]
    assert last.exchange is None and len(last.inputs[0].chain) == 1


def test_a_slow_function_is_not_called_again_for_the_sample_of_a_sort():
    first, second = steps_of(read().map_batches(functools.partial(Model)).sort())
    assert (first.exchange, second.inputs[0].chain) == (None, ())


def total(dataset, key="k", column="x"):
    return dataset.group_by(key).aggregate(total=(column, "sum"))


@pytest.mark.parametrize(
    ("build", "columns"),
    [
        (lambda a, b: a, [None]),
        (lambda a, b: a.select("x", "y").map(len), ["x y"]),
        (lambda a, b: a.filter(len).select("x"), [None]),
        (lambda a, b: total(a), ["k x"]),
        (lambda a, b: total(a, key=len), [None]),
        (lambda a, b: a.group_by(["k", "j"]).count(), ["j k"]),
        (lambda a, b: a.group_by("k").map_groups(max).select("x"), [None]),
        (lambda a, b: a.sort("s").distinct("d").shuffle(1).limit(5).select("x"), ["d s x"]),
        (lambda a, b: a.distinct().select("x"), [None]),
        (lambda a, b: a.rename(old="x").select("x"), ["old x"]),
        (lambda a, b: total(a.join(b, "id")), ["id k x", "id k x"]),
        (lambda a, b: a.join(b, "id").select("x_right"), ["id x x_right"] * 2),
        (lambda a, b: a.join(b, "id", "anti"), ["id", None]),
        (lambda a, b: a.join(b, "id", "semi", broadcast=True).select("x"), ["id", "id x"]),
        (lambda a, b: a.join(b, (len, len)).select("x"), [None, None]),
        (lambda a, b: (s := a.sort("s")).select("x").union(s.select("y")), ["s x y"]),
        (lambda a, b: read(types={"t": int}).select("x"), ["t x"]),
    ],
)
def test_only_the_needed_columns_are_read(build, columns):
    inputs = [each for step in steps_of(build(read("a"), read("b"))) for each in step.inputs]
    found = [each.columns for each in inputs if not isinstance(each.source, int)]
    assert [names and " ".join(sorted(names)) for names in found] == columns


def test_a_shuffle_carries_only_what_is_needed_after_it():
    (step,) = steps_of(read().map(dict).sort("s").select("x"))
    assert (step.inputs[0].columns, step.inputs[0].carried) == (None, ("s", "x"))


def test_a_chain_may_be_longer_than_the_recursion_limit():
    dataset = read().sort()
    for _ in range(64 * 50):
        dataset = dataset.map(abs)
    lengths = [len(step.inputs[0].chain + step.after) for step in steps_of(dataset)]
    assert lengths == [64] * 50
    assert len(repr(dataset)) < 10_000


def test_too_many_shuffles_are_refused():
    dataset = read()
    for _ in range(MAX_STEPS):
        dataset = dataset.sort()
    assert len(steps_of(dataset)) == MAX_STEPS
    with pytest.raises(peermr.Refused, match=r"more than 499 steps; cache\(\) it"):
        dataset.sort().explain()
    assert "more than 499 steps" in repr(dataset.sort())


def test_a_notebook_shows_the_plan_and_users_text_stays_text():
    page = read("<img src=x>.csv").select("<script>", "a\x1b[2J")._repr_html_()
    assert "read(&#x27;&lt;img src=x&gt;.csv&#x27;)" in page
    assert "<script>" not in page and "\x1b" not in page


def test_tasks_that_call_no_function_are_few():
    Path("in.csv").write_text("k,x\n" + "12345,6789\n" * 800_000)  # a job would get 64 and 16
    assert shapes_of(total(read())) == [(8, 8)]
    assert shapes_of(total(read().map(dict))) == [(64, 8)]
    assert shapes_of(read().map_batches(id, batch_format="arrow")) == [(8, 0)]
    assert shapes_of(total(read().map_batches(Model, batch_format="arrow"))) == [(64, 8)]
    assert shapes_of(read().group_by("k").map_groups(max)) == [(8, 16)]
    assert shapes_of(total(total(read()))) == [(8, 8)] * 2
    assert shapes_of(total(read()), maps=3, reducers=5) == [(3, 5)]
    assert shapes_of(read().repartition(2), reducers=5) == [(8, 2)]


def test_small_inputs_share_the_slots_and_leave_batches_full():
    Path("in.txt").write_text(("x" * 63 + "\n") * 400)
    many = read("in.txt").union(*(read("in.txt") for _ in range(15))).map(len)
    assert spec_of(many).stages[0].maps == 64
    assert spec_of(read("in.txt").map_batches(Model, batch_size=100)).stages[0].maps == 4


@pytest.mark.parametrize(("format", "size"), [(None, 200), ("binary", 20_000)])
def test_many_small_files_leave_batches_full(format, size):
    Path("in").mkdir()
    for number in range(300):
        Path(f"in/{number}.txt").write_text("x" * size)
    files = peermr.Dataset(None, node_of_read(["in"], format, None, None, {}))
    assert spec_of(files.map(len).map_batches(Model, 32).filter(len)).stages[0].maps == 4
    assert spec_of(files.flat_map(list).map_batches(Model, 32)).stages[0].maps == 64


def test_a_function_of_whole_files_is_not_called_for_the_sample_of_a_sort():
    files = peermr.Dataset(None, node_of_read(["in"], "binary", None, None, {}))
    assert [len(steps_of(d.sort())) for d in (files.map(len), files, read().map(len))] == [2, 1, 1]


def test_values_are_counted_to_fill_batches():
    texts = peermr.Dataset(None, node_of_values([f"{n:200}" for n in range(640)]))
    assert spec_of(texts.map_batches(Model, 32)).stages[0].maps == 10


def test_a_function_of_groups_has_several_tasks_on_a_tiny_input():
    Path("in.csv").write_text("k,x\n1,2\n")
    assert shapes_of(read().group_by("k").map_groups(max)) == [(1, 8)]
    assert shapes_of(read().group_by("k").map_batches(max), reducers=2) == [(1, 2)]


def test_a_packed_file_that_two_steps_read_is_scanned_once():
    numbers = random.Random(1)
    text = "".join(f'{{"k": {numbers.random()}}}\n' for _ in range(20_000))
    Path("in.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    rows = read("in.jsonl.gz")
    scan, first, second = spec_of(rows.distinct(len).union(rows.map(len))).stages
    assert (scan.kind, scan.maps, first.maps) == ("scan", 1, 64)
    assert second.inputs[1].splits == first.inputs[0].splits


def test_each_stage_is_labelled_with_its_operations():
    Path("in.csv").write_text("k,x\n1,2\n")
    spec = spec_of(total(read().filter(len).filter(len)).sort("total"))
    assert [stage.label for stage in spec.stages] == ["read, filter, group_by.aggregate", "sort"]
