"""The scenes whose transcripts lie beside this file. Each one's docstring heads its transcript."""

import inspect
from pathlib import Path

from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import finished, outcome
from tests.simulator.transcripts.narrator import NarratedWorld

LEGEND = "Seconds, the node, and what it does or sends. Heartbeats and statuses are left out."


def coordinator_dies(world):
    """n0 coordinates, and is killed when three of six maps are done.

    n1 is next in line. It asks n2 and n0, stands, and learns from n2's report what is done and
    what still runs. Only n0's own maps run again.
    """
    first, *_ = world.start_cluster(3, slots=1)
    job = world.submit(JobPlan(maps=6, reducers=(1,), task_seconds=1.0))
    world.run_until(lambda: len(finished(world)) == 3)
    world.run_for(0.5)
    world.begin()
    first.crash()
    outcome(world, job)


def coordinator_freezes(world):
    """n0 coordinates an idle cluster, and freezes for 8 s.

    The others give it up after 3 s of silence, and n1 stands with a higher term. n0 wakes, finds
    its links closed, meets n1 and follows it.
    """
    first, *_ = world.start_cluster(3, slots=1)
    world.begin()
    first.pause(8.0)
    world.run_for(10.0)


def coordinator_is_hidden(world):
    """n0 has the lowest address, and can dial but not be dialled.

    It starts first and stands, and then finds n1. No node has dialled it, so it asks n1 to. Nothing
    comes, and it hands over on the link that it has.
    """
    world.network.hidden.add("n0")
    first, second = (world.add_machine(1, ["n0", "n1"]) for _ in range(2))
    first.start()
    world.run_for(2.0)
    world.begin()
    second.start()
    world.run_for(6.0)


def coordinator_is_slow(world):
    """n0 coordinates over a link of 1 Mbit/s, and the client has sent 4 MB of code to n1.

    n1 starts at once, and n0 gets no task. When n0 has waited too long for its copy of the code,
    it hands over, so that no order has to cross its link. The job ends without it.
    """
    slow, _ = world.start_cluster(2, slots=1)
    world.network.bandwidth.limit(slow.address, 125_000)
    job = world.submit(JobPlan(maps=3, reducers=(0,), task_seconds=2.0, code_bytes=4_000_000))
    world.begin()
    outcome(world, job)


SCENES = (coordinator_dies, coordinator_freezes, coordinator_is_hidden, coordinator_is_slow)


def tell(scene):
    with NarratedWorld() as world:
        scene(world)
    return "\n".join([inspect.getdoc(scene), "", LEGEND, "", *world.lines, ""])


def path_of(scene):
    return Path(__file__).with_name(f"{scene.__name__}.txt")
