"""A failover in a job's second step, among nodes whose clocks are hours apart."""

import os
import time

import pytest

from tests.dashboard.helpers import Dashboard, submit
from tests.support.nodes import ProcessCluster

TWO_STEPS = """
import os, time, peermr

def spread(offset, line):
    yield from ((number, line * 100) for number in range(100))

def keep(key, values):
    yield key, max(values)

def wait(key, values):
    while not os.path.exists(peermr.task().params["gate"]):
        time.sleep(0.02)
    yield key, 1

STEPS = [peermr.Step(mapper=spread, reducer=keep), peermr.Step(reducer=wait)]
"""


def with_wrong_clock(folder, hours):
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        f"import time\nreal = time.time\ntime.time = lambda: real() + {hours} * 3600\n"
    )
    return os.environ | {"PYTHONPATH": str(folder)}


def is_in_last_reduce(state):
    job = state["job"]
    return not state["problem"] and job["step"] == 1 and job["reduces"]["running"] == 2


def has_ended_with_its_maps(state):
    """The timeline is asked for apart from the status, so it may come later."""
    bars = (state["history"] or {}).get("bars", ())
    return state["job"]["state"] == "succeeded" and any(bar[2] == "map" for bar in bars)


def test_times_and_figures_are_those_of_an_undisturbed_run(tmp_path):
    with ProcessCluster(tmp_path) as cluster:
        for hours in (3, -2, 1):
            cluster.add(env=with_wrong_clock(tmp_path / f"clock{hours}", hours)).start()
        first = cluster.coordinator()
        with Dashboard(cluster.addresses) as early:
            began_at = time.time()
            submit(cluster.addresses, tmp_path / "job", list("abcdef"), TWO_STEPS, 3)
            before = early.wait_for(
                lambda state: state["job"]["reduces"]["running"] == 3 and state["job"]["step"] == 1
            )
            first.kill()
            early.wait_for(lambda s: s["coordinator"] != first.address and is_in_last_reduce(s))
            # This one has only the new coordinator's word, and what the nodes reported to it.
            with Dashboard(cluster.addresses) as late:
                running = late.wait_for(is_in_last_reduce)
                assert 0 < running["job"]["seconds"] < time.time() - began_at
                (tmp_path / "job" / "gate").touch()
                for dashboard in (early, late):
                    state = dashboard.wait_for(has_ended_with_its_maps)
                    job, bars = state["job"], state["history"]["bars"]
                    assert job["shuffle_bytes"] == before["job"]["shuffle_bytes"]
                    assert 0 < job["seconds"] < time.time() - began_at
                    times = [job["began_at"], *(at for bar in bars for at in bar[-2:] if at)]
                    assert times == pytest.approx([began_at] * len(times), abs=300)
