import subprocess
import sys

import peermr
from peermr.client.cluster.connection import Conversation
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
