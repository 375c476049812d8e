"""Links that are slow, but move. scripts/benchmarks/slow_link.py times the same."""

import os
import time

import pytest

import peermr
from peermr.client.cluster.connection import Conversation
from peermr_protocol import timing
from peermr_protocol.records.spec import BLOCK_BYTES
from tests.support.links import limit
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import ProcessCluster, wait_until
from tests.support.site import Site
from tests.support.throttle import Throttle

JOB = """
import peermr

def mapper(key, value):
    yield len(peermr.task().params["weight"]), 1

def reducer(key, values):
    yield key, sum(values)
"""


def weigh(client, folder, size, **options):
    """Run a job whose params have this size."""
    (folder / "job.py").write_text(JOB)
    params = {"weight": os.urandom(size)}
    return client.run(folder / "job.py", range=8, maps=8, reducers=4, params=params, **options)


def test_a_spec_that_travels_for_longer_than_any_silence_loses_no_link(tmp_path, monkeypatch):
    size, losses = 160_000, []
    monkeypatch.setattr(Conversation, "_lose", lambda self, error: losses.append(error))
    with Throttle(size / (1.5 * timing.SILENCE_SECONDS)) as link, ProcessCluster(tmp_path) as nodes:
        first = nodes.add(advertise=link.address, join=[])
        link.target_port = first.port
        first.start().await_start()
        second = nodes.add(join=[link.address]).start()
        wait_until(lambda: "joined" in first.log(), "the second node to join")
        with peermr.connect(link.address) as client:
            result = weigh(client, tmp_path, size, backups=False)
            assert list(result) == [(size, 8)]
        outcome = second.data_dir / "ledger" / "outcomes" / result.status.id
        wait_until(outcome.exists, "the spec and then the outcome to arrive")
        assert "lost" not in first.log() + second.log()
    assert losses == []


@needs_namespaces
@pytest.mark.parametrize("slow", [0, 1], ids=["coordinator", "follower"])
def test_a_job_of_12_mb_ends_before_a_slow_node_has_one_block_of_it(tmp_path, slow, no_links):
    with Site(tmp_path, 2) as site:
        limit(site.network, site.network.machines[slow], "500kbit")
        for _ in range(2):
            site.start()
        with peermr.connect(site.addresses) as client:
            assert list(weigh(client, site.home, 12_000_000, backups=False)) == [(12_000_000, 8)]
        received = [machine.traffic().received_bytes for machine in site.network.machines]
        assert received[slow] < BLOCK_BYTES
        assert received[1 - slow] > 12_000_000


@needs_namespaces
def test_map_output_that_crawls_is_made_again(tmp_path):
    def mapper(key, number):
        (tmp_path / f"map-{number}").touch()
        while not (tmp_path / f"map-{1 - number}").exists():  # so each node runs one of the two
            time.sleep(0.02)
        yield from ((reducer, os.urandom(1_000_000)) for reducer in range(8))

    job = peermr.Job(mapper=mapper, reducer=lambda key, values: [(key, len(list(values)))])
    with Site(tmp_path, 2) as site:
        limit(site.network, site.network.machines[1], "1mbit")
        for _ in range(2):
            site.start()
        with peermr.connect(site.addresses) as client, pytest.warns(match="too slow"):
            result = client.run(job, range=2, maps=2, reducers=2)
            assert dict(result) == dict.fromkeys(range(8), 2)
