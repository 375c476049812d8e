import subprocess
import sys
import time

import pytest

import peermr
from peermr.client.cluster.connection import Conversation
from peermr.errors import ClusterUnreachable
from peermr_protocol.records.messages import Accepted


async def test_a_job_goes_on_the_last_ones_link_or_on_a_new_one_if_that_has_closed(monkeypatch):
    monkeypatch.setattr("peermr.client.cluster.connection._SPARE_SECONDS", 600)
    async with peermr.connect_async(slots=1) as cluster:
        spare = cluster._runner.connection._spare_links
        await cluster.map(abs, [-1])
        (first,) = spare
        assert list(await cluster.map(abs, [-2])) == [2]
        assert list(spare) == [first]
        await first.close()
        assert list(await cluster.map(abs, [-3])) == [3]
        assert first not in spare


async def test_a_job_that_ends_before_it_is_accepted_leaves_its_link_too(monkeypatch):
    async def without_acceptance(self, receive=Conversation.receive):
        while isinstance(reply := await receive(self), Accepted):
            pass
        return reply

    monkeypatch.setattr(Conversation, "receive", without_acceptance)
    monkeypatch.setattr("peermr.client.cluster.connection._SPARE_SECONDS", 600)
    async with peermr.connect_async(slots=1) as cluster:
        await cluster.map(abs, [-1])
        assert cluster._runner.connection._spare_links


async def test_a_job_whose_nodes_are_lost_before_its_acceptance_arrives_has_failed(monkeypatch):
    async def lost_at_acceptance(self, receive=Conversation.receive):
        if isinstance(reply := await receive(self), Accepted):
            raise ClusterUnreachable("every node has exited")
        return reply

    monkeypatch.setattr(Conversation, "receive", lost_at_acceptance)
    async with peermr.connect_async(slots=1) as cluster:
        with pytest.raises(peermr.JobFailed, match="every node has exited"):
            await cluster.map(time.sleep, [600])


def test_own_nodes_start_before_the_heavy_imports_and_end_if_those_fail():
    script = """if True:
        import sys, psutil, peermr

        class Interrupt:
            def find_spec(name, path, target=None):
                if name == "aiohttp":
                    print(len(psutil.Process().children()))
                    raise KeyboardInterrupt

        sys.meta_path.insert(0, Interrupt)
        try:
            peermr.connect()
        except KeyboardInterrupt:
            print(len(psutil.Process().children()))
        """
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1", b"0"]
