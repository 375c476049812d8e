"""Steps that read several inputs: how they are laid out, and that every engine runs them."""

import pytest

import peermr
from peermr.client.planning import pack, plan_job
from peermr.errors import JobFailed
from peermr.plan.plans import Plan, StepInput, StepPlan
from tests.plan.graph import JOB, Shop, planned_as_a_graph
from tests.support.command import read_parts, write


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planned_as_a_graph(monkeypatch)
    return Shop(tmp_path)


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(nodes=2, slots=2) as cluster:
        yield cluster


def test_each_input_has_its_own_maps_unless_all_read_it_whole(shop):
    spec = plan_job(pack(shop.job, {}, owns_process=True), shop.inputs, "out", {"maps": 4}).draft
    kinds = [stage.kind for stage in spec.stages]
    assert kinds == ["step", "step", "step", "sampling", "step"]
    union, join = spec.stages[2], spec.stages[4]
    assert [(each.stage, each.maps) for each in union.inputs] == [(1, (0, 3)), (None, (3, 7))]
    assert [(each.stage, each.maps, each.whole) for each in join.inputs] == [
        (None, (0, 9), True),
        (0, (0, 2), False),
        (2, (2, 9), False),
        (3, (0, 9), True),
    ]


@pytest.mark.parametrize("maps", [None, 4])
def test_a_cluster_and_one_process_give_the_same_union_and_join(shop, cluster, maps):
    options = {"maps": maps, "output_format": "jsonl"}
    on_nodes = cluster.run(shop.job, shop.inputs, output="nodes", **options)
    here = cluster.run(shop.job, shop.inputs, output="here", sequential=True, **options)
    assert list(on_nodes) == shop.pairs
    assert read_parts("nodes") == read_parts("here")
    assert on_nodes.status.tally.input_records == here.status.tally.input_records >= shop.records


def test_a_resumed_join_reads_the_parts_that_were_kept(shop, cluster):
    options = {"maps": 2, "output_format": "jsonl", "output": "out", "resume": True}
    write(shop.job, JOB.replace("    yield user, [name", "    yield 1 / 0, [name"))
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        cluster.run(shop.job, shop.inputs, **options)
    write(shop.job, JOB.replace("yield tuple(line.split())", "yield 1 / 0"))  # not to run again
    with pytest.warns(peermr.PeermrWarning):
        assert list(cluster.run(shop.job, shop.inputs, **options)) == shop.pairs


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ((StepInput(0),), "does not come before it"),
        ((StepInput(whole=True),), "no input to divide"),
        ((), "no input to divide"),
    ],
)
def test_a_plan_that_cannot_run_is_refused(inputs, cause):
    with pytest.raises(ValueError, match=cause):
        Plan(steps=(StepPlan(inputs=inputs),))
