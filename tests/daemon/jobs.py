"""Jobs submitted straight to a node's link, so that these tests need no client."""

import asyncio
import os
import textwrap
from contextlib import suppress
from pathlib import Path

from peermr.errors import ClusterUnreachable
from peermr.net.remote import Remote
from peermr.net.token import load_token
from peermr.storage.input.sources import pin
from peermr.storage.output.claims import make_claim
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.messages import (
    Accepted,
    Cancel,
    Collected,
    Detail,
    Inspect,
    Status,
    Submit,
    Watch,
)
from peermr_protocol.records.spec import Code, JobSpec, Split
from tests.protocol.stages import only_stage
from tests.support.nodes import PATIENCE_SECONDS, wait_until
from tests.support.reading import part_paths

PRELUDE = """
import os, pathlib, random, subprocess, sys, time
import peermr

def pause(note=""):
    "Tell the test that the job has got here, and wait until it lets the job go on."
    folder = pathlib.Path(peermr.task().params["folder"])
    (folder / "note").write_text(str(note))
    (folder / "note").rename(folder / "paused")
    while not (folder / "go").exists():
        time.sleep(0.01)
"""


def await_roster(node, peer):
    """Wait until the node has the peer on its roster, and so is willing to dial it."""

    def is_listed():
        with suppress(ClusterUnreachable):
            return call("pull_blocks", node, [], peer.address) is None

    wait_until(is_listed, "the roster")


class HandMadeJob:
    """One map for each of `inputs`."""

    def __init__(self, folder, code, inputs=("line\n",), reducers=0, **settings):
        job = os.urandom(6).hex()
        self.folder = Path(folder) / job
        self.folder.mkdir()
        sources = []
        for number, text in enumerate(inputs):
            (self.folder / f"input-{number}").write_text(text)
            sources.append(pin(str(self.folder / f"input-{number}")))
        output = str(self.folder / "out")
        self.spec = JobSpec(
            job,
            "test",
            1.0,
            Code("file", "job.py", {"job.py": (PRELUDE + textwrap.dedent(code)).encode()}),
            tuple(sources),
            tuple((Split(number, 0, each.size),) for number, each in enumerate(sources)),
            only_stage(len(sources), reducers),
            make_claim(job, output, sources=[], overwrite=False, owned=False, part_suffix=""),
            params={"folder": str(self.folder)},
            **settings,
        )
        self.id = job

    def submit(self, node):
        _ask(node, Submit(self.spec), lambda answer: isinstance(answer, Accepted))
        return self

    def wait(self, node, *first):
        """The job's status, once it has ended or waits for its client."""

        def ended(answer):
            return isinstance(answer, Status) and any(
                job.state != "running" or job.offer for job in answer.jobs
            )

        return _ask(node, Watch(self.id), ended, *first).jobs[0]

    def detail(self, node):
        return _ask(node, Inspect(self.id), lambda answer: isinstance(answer, Detail))

    def cancel(self, node):
        return self.wait(node, Cancel(self.id))

    def collect(self, node):
        """End a job that waits for its client."""
        self.wait(node, Collected(self.id, Verdict("cancelled")))

    def run(self, node):
        status = self.submit(node).wait(node)
        assert status.state == "succeeded", status.failure
        return self.lines()

    def lines(self):
        paths = part_paths(self.spec.claim.output)
        return [line for path in paths for line in Path(path).read_text().splitlines()]

    def paused(self):
        """Wait until the job calls `pause`, and return its note."""
        wait_until((self.folder / "paused").exists, "the job to pause")
        return (self.folder / "paused").read_text()

    def go(self):
        (self.folder / "go").touch()


def call(method, node, *arguments):
    """One call of a Remote."""

    async def run():
        async with Remote(load_token()) as remote:
            return await getattr(remote, method)(node.address, *arguments)

    return asyncio.run(run())


def _ask(node, request, is_answer, *first):
    async def run():
        async with Remote(load_token()) as remote, asyncio.timeout(PATIENCE_SECONDS):
            link = await remote.link(node.address)
            for message in (*first, request):
                await link.send(message)
            while not is_answer(answer := await link.receive()):
                assert isinstance(answer, Status), answer or link.reason
            await link.close()
            return answer

    return asyncio.run(run())
