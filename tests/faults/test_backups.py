"""When a slow task gets a second attempt."""

from peermr_protocol import timing


def test_a_slow_task_on_the_only_node_runs_once_though_a_slot_is_idle(cluster, job):
    cluster.start(slots=2)
    seconds = 2 * timing.STRAGGLER_MARGIN_SECONDS
    job.at("map-0", f"import time; time.sleep({seconds})")
    job.submit(8, 1, backups=True)
    assert (job.finish().attempts.backups, job.repeated()) == (0, set())
