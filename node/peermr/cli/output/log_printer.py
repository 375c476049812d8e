"""Printing task logs, from a cluster's nodes or from those that an embedded cluster left here."""

import time
from collections.abc import Sequence
from contextlib import aclosing
from itertools import chain

from peermr.cli.common import chosen_cluster, run_interruptibly
from peermr.cli.output.terminal import emit
from peermr.client.options import checked_job_id
from peermr.client.reporting.attempt_numbers import AttemptNumbers
from peermr.client.reporting.terminal import say
from peermr.daemon.logs.task_logs import read_logs
from peermr.net.routes import LogPiece
from peermr.net.token import load_token
from peermr.storage import state_folder

_FOLLOW_SECONDS = 0.25


class _Printer:
    """Heads each attempt's text, as `tail` does with several files."""

    def __init__(self) -> None:
        self.cursors: dict[str, int] = {}
        self.has_reader = True
        self._attempt: str | None = None
        self._is_mid_line = False
        self._numbers = AttemptNumbers()

    def print(self, pieces: Sequence[tuple[str, LogPiece]]) -> bool:
        """Whether there may be more to print right now."""
        for _, piece in sorted(pieces, key=lambda found: found[1].written_at):
            self._number(piece)
        by_task = {piece.task: list[tuple[str, LogPiece]]() for _, piece in pieces}
        for found in sorted(pieces, key=lambda found: self._number(found[1])):
            by_task[found[1].task].append(found)
        for node, piece in chain.from_iterable(by_task.values()):
            # Nodes that share a log folder may both have the piece.
            if piece.cursor <= self.cursors.get(piece.attempt, 0):
                continue
            self.cursors[piece.attempt] = piece.cursor
            text = piece.text
            if piece.attempt != self._attempt:
                number = self._number(piece)
                retry = f", attempt {number + 1}" if number else ""
                heading = f"==> {piece.task}{retry}{f' on {node}' if node else ''} <==\n"
                text = "\n" * self._is_mid_line + heading + text
            self._attempt, self._is_mid_line = piece.attempt, not text.endswith("\n")
            self.has_reader &= emit([text.encode(errors="backslashreplace")])
        return bool(pieces) and self.has_reader

    def _number(self, piece: LogPiece) -> int:
        return self._numbers.of(piece.task, piece.attempt, piece.number)


def print_logs(job_id: str, task: str | None, follow: bool, cluster: str | None) -> None:
    printer = _Printer()
    if state_folder.is_own_job(checked_job_id(job_id)):
        _print_own(printer, job_id, task, follow)
    else:
        with chosen_cluster(cluster) as addresses:
            run_interruptibly(_print_remote(printer, job_id, task, follow, addresses))
    if not printer.cursors:
        say(f"no log of {f'task {task} of ' if task else ''}job {job_id} has anything in it")


def _print_own(printer: _Printer, job_id: str, task: str | None, follow: bool) -> None:
    folder = state_folder.task_log_folder()
    while True:
        goes_on = follow and state_folder.own_job_is_running(job_id)
        while printer.print([("", p) for p in read_logs(folder, job_id, task, printer.cursors)]):
            pass
        if not goes_on or not printer.has_reader:
            return
        time.sleep(_FOLLOW_SECONDS)


async def _print_remote(
    printer: _Printer, job_id: str, task: str | None, follow: bool, addresses: list[str]
) -> None:
    from peermr.client.cluster.connection import Connection
    from peermr.client.cluster.following import unknown_job

    async with (
        Connection(addresses, load_token()) as connection,
        aclosing(connection.watch(job_id)) as statuses,
    ):
        async for status in statuses:
            if not status.settled:
                continue
            while printer.print(await connection.logs(job_id, task, printer.cursors)):
                pass
            if not status.jobs and not printer.cursors:
                raise unknown_job(job_id)
            is_running = any(job.state == "running" for job in status.jobs)
            if not (follow and is_running and printer.has_reader):
                return
