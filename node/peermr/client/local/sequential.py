"""Running a planned job with no cluster: in this process, or in one child process."""

import os
import pickle
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from peermr.client.claiming import run_plan
from peermr.client.planning import PlannedJob
from peermr.daemon.machine_limits import find_gpus
from peermr.errors import Refused
from peermr.job.environment import Environment
from peermr.storage.output.claims import open_output
from peermr.storage.owners import end_with_parent
from peermr.storage.temporary import TemporaryPlace
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure, Verdict
from peermr_protocol.records.needs import declared_needs
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus

if TYPE_CHECKING:
    from peermr.engine.lifetimes.loads import Load

_CHILD = "import sys, peermr.client.local.sequential as s; s.child_main(*sys.argv[1:])"
_SPEC_NAME = "spec"
_VERDICT_NAME = "verdict"


def run_here(plan: PlannedJob, load: "Load | None" = None) -> JobStatus:
    """Run a job in this process. It changes the current folder, and its prints go to stderr."""
    if (packages := plan.draft.code.packages) is not None:
        from peermr.packages.on_client import enter_for_good

        if not enter_for_good(packages):
            return ChildRun(plan).run()
    return _run(plan, partial(_in_this_process, plan.environment, load=load))


class ChildRun:
    """A run in a child process, which has the workers' hash seed and leaves the caller's alone.

    The child shares stdin and stderr, so that `breakpoint()` works.
    """

    def __init__(self, plan: PlannedJob) -> None:
        self._plan = plan
        self._child: subprocess.Popen[bytes] | None = None
        self._is_cancelled = False

    def run(self) -> JobStatus:
        if (packages := self._plan.draft.code.packages) is None:
            return _run(self._plan, partial(self._in_a_child, ""))
        from peermr.packages.on_client import site_for

        with site_for(packages) as site:
            return _run(self._plan, partial(self._in_a_child, site))

    def cancel(self) -> None:
        """Make `run` return soon. Any thread may call this."""
        self._is_cancelled = True
        if self._child is not None:
            self._child.kill()

    def _in_a_child(self, site: str, spec: JobSpec, folder: Path) -> Verdict:
        from peermr.packages.entering import python_command

        folder.mkdir(exist_ok=True)
        (folder / _VERDICT_NAME).unlink(missing_ok=True)  # of an earlier run of this job
        (folder / _SPEC_NAME).write_bytes(wire.pack(spec))
        our_end, lifeline = socket.socketpair()
        with our_end, lifeline:
            child = self._child = subprocess.Popen(
                [*python_command(site, _CHILD), folder, str(lifeline.fileno())],
                stdout=2,
                pass_fds=[lifeline.fileno()],
                env={**os.environ, "PYTHONHASHSEED": "0"},
            )
            lifeline.close()
            try:
                # Through the socket, since no value may lie on a disk.
                with suppress(OSError):
                    our_end.sendall(pickle.dumps(self._plan.environment))
                if not self._is_cancelled:
                    child.wait()
            finally:
                child.kill()
                status = child.wait()
        if self._is_cancelled:
            return Verdict("cancelled")
        try:
            return wire.unpack((folder / _VERDICT_NAME).read_bytes(), Verdict)
        except (FileNotFoundError, wire.PeerError):
            cause = f"the job's process ended early, with status {status}"
            return Verdict("failed", failure=Failure("raised", cause))


def _check_gpus(plan: PlannedJob) -> None:
    """Cores and memory need no check, since the one task at a time has all of the machine's."""
    asked = max((needs.gpus for needs in declared_needs(plan.draft)), default=0)
    if asked and asked > (found := len(find_gpus())):
        raise Refused(
            f"GPUS is more than --sequential can give: a task needs gpus={asked}, and this machine "
            f"has {found}; CUDA_VISIBLE_DEVICES names those to use"
        )


def _run(plan: PlannedJob, work: Callable[[JobSpec, Path], Verdict]) -> JobStatus:
    _check_gpus(plan)
    scratch = TemporaryPlace()
    try:
        return run_plan(plan, lambda spec: work(spec, Path(scratch.path)))
    finally:
        scratch.remove()


def _in_this_process(
    environment: Environment, spec: JobSpec, folder: Path, load: "Load | None" = None
) -> Verdict:
    from peermr.client.local.stage_loop import run_sequentially  # most clients never need an engine

    return run_sequentially(spec, open_output(spec.claim), folder, load, environment)


def child_main(folder: str, lifeline_fd: str) -> None:
    end_with_parent(int(lifeline_fd), os.getppid())
    with open(int(lifeline_fd), "rb", closefd=False) as lifeline:
        environment = pickle.load(lifeline)

    def exit_with_the_client() -> None:
        os.read(int(lifeline_fd), 1)
        os._exit(1)

    threading.Thread(target=exit_with_the_client, daemon=True).start()
    with suppress(KeyboardInterrupt):  # the client gets it too
        spec: JobSpec = wire.unpack(Path(folder, _SPEC_NAME).read_bytes(), JobSpec)
        Path(folder, _VERDICT_NAME).write_bytes(
            wire.pack(_in_this_process(environment, spec, Path(folder)))
        )
