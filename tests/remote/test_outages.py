"""The trials of scripts/benchmarks/outages.py against moto, with seconds in place of minutes."""

# ruff: noqa: F811

import math
from concurrent.futures import ThreadPoolExecutor

from scripts.benchmarks.outages import Trial, bench
from tests.support.command import write
from tests.support.s3 import s3_server  # noqa: F401

SHORT_TIMINGS = """
from peermr.storage import outages
from peermr_protocol import timing

outages.BRIEF_SECONDS = outages.MAX_PAUSE_SECONDS = 0.1
timing.STORE_RETRY_SECONDS = timing.MAX_BACK_OFF_SECONDS = 0.25
timing.STORE_PATIENCE_SECONDS = {patience}
"""


def run_side_by_side(folder, trials, patience_seconds):
    write(folder / "sitecustomize.py", SHORT_TIMINGS.format(patience=patience_seconds))
    with bench(folder, 1, {"PYTHONPATH": str(folder)}) as ready, ThreadPoolExecutor(4) as pool:
        return list(pool.map(ready.run, trials))


def test_an_outage_that_outlasts_every_request_costs_only_time(s3_server, tmp_path):
    trials = [Trial("cluster", "read-input", "503", 1), Trial("cluster", "decide", "lost", 1)]
    for report in run_side_by_side(tmp_path, trials, patience_seconds=120):
        assert report.startswith("succeeded")


def test_a_longer_one_leaves_a_true_message_and_a_name_that_can_be_used(s3_server, tmp_path):
    trials = [
        Trial("cluster", "copy-part", "500", math.inf),
        Trial("own", "write-part", "500", math.inf),
    ]
    while_copying, while_writing = run_side_by_side(tmp_path, trials, patience_seconds=1)
    assert while_copying.startswith("not known yet; wait: succeeded; again: the output exists")
    assert "again: succeeded" in while_writing
