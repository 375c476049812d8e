"""A job's result does not depend on which worker ran which task."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.job.workers import packed_file, run_on_workers
from tests.support.engine import write_job

# How a job comes by a generator, and how its mapper draws from it.
GENERATORS = [
    ("random.seed(42)", "random.random()"),
    ("from random import gauss, seed\nseed(42)", "gauss()"),
    ("rng = random.Random(42)", "rng.random()"),
    ("np.random.seed(42)", "np.random.normal()"),
    ("rng = np.random.RandomState(42)\nrng.normal()", "rng.normal()"),
    ("rng = np.random.default_rng(42)", "rng.random()"),
    ("rng = np.random.default_rng(42)", "rng.spawn(1)[0].random()"),
    ("rng = np.random.Generator(np.random.Philox(42))", "rng.random(dtype='f') + rng.random()"),
    ("draw = random.Random(42).random", "draw()"),
    ("deep = {'a': [types.SimpleNamespace(rng=random.Random(42))]}", "deep['a'][0].rng.random()"),
    ("class Noise:\n  rng = np.random.default_rng(42)", "Noise.rng.random()"),
    ("def draw(rng=random.Random(42)): return rng.random()", "draw()"),
    ("import helper", "helper.rng.random()"),
    ("random.seed(42)", "__import__('helper').rng.random() + random.random()"),
    ("random.seed(42)", "__import__('helper').DRAWN_AT_IMPORT + random.random()"),
    ("import project.noise", "project.noise.draw()"),
    ("def draw():\n  from project import noise\n  return noise.draw()", "draw()"),
]
NOISE = "import random\nrng = random.Random(7)\ndef draw(): return {} + rng.random()"
TASKS = 4


def packed_job(folder, top, draw):
    helper = "import random\nrng = random.Random(1)\nDRAWN_AT_IMPORT = random.random()"
    write_job(folder, helper, "jobs/helper.py")
    write_job(folder, "", "library/project/__init__.py")
    write_job(folder, NOISE.format(0), "library/project/noise.py")
    text = f"import random, types\nimport numpy as np\n{top}\ndef mapper(k, v): yield k, {draw}"
    path = write_job(folder, text, "jobs/job.py")
    return packed_file(path, folder / "library")


@pytest.mark.parametrize(("top", "draw"), GENERATORS)
@settings(max_examples=3, derandomize=True, deadline=None)
@given(
    order=st.permutations([*range(TASKS), 0]),
    cuts=st.sets(st.integers(1, TASKS), min_size=1),
    is_stale=st.lists(st.booleans(), min_size=TASKS + 1, max_size=TASKS + 1),
)
def test_any_placement_gives_the_same_distinct_draws(top, draw, order, cuts, is_stale):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job, packed = packed_job(folder, top, draw)
        write_job(folder, "", "stale/project/__init__.py")
        write_job(folder, NOISE.format(100), "stale/project/noise.py")
        ends = [0, *sorted(cuts), len(order)]
        workers = [
            (order[start:end], folder / ("stale" if stale else "library"))
            for start, end, stale in zip(ends, ends[1:], is_stale, strict=False)
        ]
        inputs = ["a\nb\nc"] * TASKS
        alone = run_on_workers(job, packed, inputs, [(range(TASKS), None)])
        assert run_on_workers(job, packed, inputs, workers) == alone
    draws = [value for pairs in alone for _, value in pairs]
    assert len(set(draws)) == 3 * TASKS
    assert max(draws) < 50


@pytest.mark.parametrize("generator", ["None", "own"])
def test_torch_draws_differ_between_tasks_and_follow_the_seed(tmp_path, generator):
    pytest.importorskip("torch")

    def draws(seed, *workers):
        top = (
            f"import torch\ntorch.manual_seed({seed})\nown = torch.Generator().manual_seed({seed})"
        )
        job, packed = packed_job(tmp_path, top, f"torch.rand(1, generator={generator}).item()")
        parts = run_on_workers(job, packed, ["a", "b"], [(tasks, None) for tasks in workers])
        return [value for [(_, value)] in parts]

    assert draws(1, [0, 1]) == draws(1, [1], [0])
    assert len({*draws(1, [0], [1]), *draws(2, [0], [1])}) == 4


def test_what_a_job_drew_at_loading_and_what_a_hook_seeds_are_left_alone(tmp_path):
    top = "random.seed(1)\nSALT = random.random()\ndef mapper_init(): random.seed(2)"
    job, packed = packed_job(tmp_path, top, "(SALT, random.random())")
    expected = [(0, (random.Random(1).random(), random.Random(2).random()))]
    assert run_on_workers(job, packed, ["a", "b"], [([0, 1], None)]) == [expected, expected]


def test_the_seed_of_a_task_is_its_own_in_every_attempt(tmp_path):
    job, packed = packed_job(tmp_path, "import peermr", "peermr.task().seed")
    seeds = run_on_workers(job, packed, ["a"] * 3, [([0, 1, 2], None), ([2, 0], None)])
    assert len({seed for [(_, seed)] in seeds}) == 3


def test_a_scripts_generators_decide_its_jobs_and_two_jobs_differ(tmp_path):
    write_job(tmp_path, "import random\ndef mapper(k, v): yield k, random.random()", "file.py")
    script = """
        import importlib, random, peermr
        from random import random as draw
        import numpy as np

        own, unseeded = random.Random(), np.random.default_rng()

        def through_a_library(_):
            return importlib.import_module("numpy.random").rand()

        def numbers(cluster):
            functions = [lambda _: own.random(), lambda _: draw(), through_a_library]
            found = [n for function in functions for n in cluster.map(function, range(2))]
            return found + [n for _, n in cluster.run("file.py", peermr.items([0, 1]))]

        def seed():
            random.seed(1), np.random.seed(1), own.seed(2)

        with peermr.connect(slots=2) as cluster:
            seed()
            first, second = numbers(cluster), numbers(cluster)
            assert len({*first, *second}) == 16
            seed()
            assert numbers(cluster) == first
            one, other = (next(cluster.map(lambda _: unseeded.random(), [0])) for _ in range(2))
            assert one != other
        """
    subprocess.run([sys.executable, write_job(tmp_path, script)], check=True, cwd=tmp_path)


@pytest.mark.parametrize("call", ["weights()", "WEIGHTS"])
def test_what_a_per_worker_function_draws_is_the_same_in_whichever_task_it_runs(tmp_path, call):
    top = (
        "import peermr\nrandom.seed(1)\ndef mapper_final(): pass\n"
        "@peermr.per_worker\ndef weights(): return random.random()\n"
    ) + "WEIGHTS = weights()" * (call == "WEIGHTS")
    job, packed = packed_job(tmp_path, top, f"({call}, random.random())")
    parts = run_on_workers(job, packed, ["a", "b"], [([0, 1], None), ([1, 0], None)])
    assert len({number for [(_, numbers)] in parts for number in numbers}) == 3
