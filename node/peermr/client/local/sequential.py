"""Running a planned job with no cluster: in this process, or in one child process."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from peermr.client.claiming import run_plan
from peermr.client.local.stage_loop import run_sequentially
from peermr.client.planning import Plan
from peermr.client.temporary import TemporaryPlace
from peermr.storage.output.claims import open_output
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure, Verdict
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus

_CHILD = "import sys, peermr.client.local.sequential as s; s.child_main(*sys.argv[1:])"
_SPEC_NAME = "spec"
_VERDICT_NAME = "verdict"


def run_here(plan: Plan) -> JobStatus:
    return _run(plan, _in_this_process)


def run_with_the_workers_seed(plan: Plan) -> JobStatus:
    """Sets of strings must iterate as they do in a worker, and only a new process can choose."""
    return _run(plan, _in_a_child if sys.flags.hash_randomization else _in_this_process)


def _run(plan: Plan, work: Callable[[JobSpec, Path], Verdict]) -> JobStatus:
    scratch = TemporaryPlace()
    try:
        return run_plan(plan, lambda spec: work(spec, Path(scratch.path)))
    finally:
        scratch.remove()


def _in_this_process(spec: JobSpec, folder: Path) -> Verdict:
    return run_sequentially(spec, open_output(spec.claim), folder)


def _in_a_child(spec: JobSpec, folder: Path) -> Verdict:
    """The child shares stdin and stderr, so that `breakpoint()` works."""
    folder.mkdir()
    (folder / _SPEC_NAME).write_bytes(wire.pack(spec))
    our_end, lifeline = socket.socketpair()
    with our_end, lifeline:
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD, folder, str(lifeline.fileno())],
            stdout=2,
            pass_fds=[lifeline.fileno()],
            env={**os.environ, "PYTHONHASHSEED": "0"},
        )
        try:
            status = child.wait()
        finally:
            child.kill()
            child.wait()
    try:
        return wire.unpack((folder / _VERDICT_NAME).read_bytes(), Verdict)
    except (FileNotFoundError, wire.PeerError):
        cause = f"the job's process ended early, with status {status}"
        return Verdict("failed", failure=Failure("raised", cause))


def child_main(folder: str, lifeline_fd: str) -> None:
    def exit_with_the_client() -> None:
        os.read(int(lifeline_fd), 1)
        os._exit(1)

    threading.Thread(target=exit_with_the_client, daemon=True).start()
    with suppress(KeyboardInterrupt):  # the client gets it too
        spec: JobSpec = wire.unpack(Path(folder, _SPEC_NAME).read_bytes(), JobSpec)
        Path(folder, _VERDICT_NAME).write_bytes(wire.pack(_in_this_process(spec, Path(folder))))
