"""Running one shell command as a filter, with all three of its pipes served at once."""

import os
import re
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO

from peermr.errors import InputError, NodeError, shorten
from peermr.hiding import hide_secrets
from peermr.job.task_context import count

# Without pipefail, a program that dies in the middle of a pipe would pass for one with no output.
_SHELL = ("bash", "-o", "pipefail", "-c", "--")
# A pipe's status is that of its last program to fail. That may be a harmless SIGPIPE, behind which
# an earlier program's failure must not hide.
_UNHIDE_FAILURES = (
    'trap \'set -- $? "${PIPESTATUS[@]}"; if [ $1 = 141 ]; then '
    "for status; do [ $status = 0 -o $status = 141 ] || exit $status; done; fi' EXIT; "
)
_NOT_FOUND = 127
_SIGNALLED = 128  # the shell adds the signal's number
_PIPE_BYTES = 64 << 10
_COUNTER = re.compile(rb"reporter:counter:([^,]+),(.+),\s*([-+]?\d{1,18})\s*")
_QUOTED = r"""(?s)'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_SHOWN_CHARACTERS = 120


class ProgramFailed(Exception):
    """A stream job's command ended with a status other than 0."""


def run_program(
    role: str,
    command: str,
    environment: Mapping[str, str],
    given: Iterator[bytes],
    take: Callable[[bytes], None],
) -> None:
    """Write `given` to the command, and hand its output to `take` in pieces of any size.

    A program may stop reading early, which leaves the rest of `given` unused.
    """
    try:
        # It stays in this process's group, so it ends when its worker is killed.
        process = subprocess.Popen(
            [*_SHELL, _UNHIDE_FAILURES + command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
        )
    except OSError as error:
        raise NodeError(f"cannot start bash for the {role}: {error.strerror}") from None
    errors = _ErrorStream()
    with process:
        assert process.stdin and process.stdout and process.stderr
        try:
            takers = {process.stdout.fileno(): take, process.stderr.fileno(): errors.add}
            _exchange(process.stdin, given, takers)
            errors.close()
            status = process.wait()
        except BaseException:
            _kill_tree(process.pid)
            raise
    program = f"the {role} `{_shortened(command)}`"
    if status == _SIGNALLED + signal.SIGPIPE and _stops_at_a_failed_pipe(command):
        raise ProgramFailed(
            f"{program} ended with SIGPIPE, so what follows that pipe may not have run; "
            "in the place of `head -n N`, use `awk 'NR <= N'`, which reads to the end"
        )
    _check_status(status, program, errors.last_line)


def _exchange(
    stdin: IO[bytes], given: Iterator[bytes], takers: dict[int, Callable[[bytes], None]]
) -> None:
    """Never block on one pipe, since the program may be waiting for us on another."""
    inlet = stdin.fileno()
    os.set_blocking(inlet, False)
    poll = select.poll()
    poll.register(inlet, select.POLLOUT)
    for outlet in takers:
        poll.register(outlet, select.POLLIN)
    pieces = (memoryview(piece) for piece in given if piece)
    unwritten = None
    while takers or not stdin.closed:
        for ready, _ in poll.poll():
            if ready == inlet:
                if (unwritten := _write(inlet, unwritten or next(pieces, None))) is None:
                    poll.unregister(inlet)
                    stdin.close()
            elif data := os.read(ready, _PIPE_BYTES):
                takers[ready](data)
            else:
                poll.unregister(ready)
                del takers[ready]


def _write(inlet: int, data: memoryview | None) -> memoryview | None:
    """What did not fit; None at the end of the input, or once the program has stopped reading."""
    try:
        return None if data is None else data[os.write(inlet, data) :]
    except BlockingIOError:
        return data
    except BrokenPipeError:
        return None


class _ErrorStream:
    """A program's stderr: counters are counted, and all else goes to the task's log."""

    def __init__(self) -> None:
        self._rest = b""
        self.last_line = ""

    def add(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        if len(self._rest) > _PIPE_BYTES:
            lines.append(self._rest)
            self._rest = b""
        logged = []
        for line in lines:
            if counter := _COUNTER.fullmatch(line):
                _count(*counter.groups())
            else:
                logged.append(text := line.decode(errors="backslashreplace"))
                if text.strip() and not text.startswith("reporter:status:"):
                    self.last_line = text
        if logged:
            print("\n".join(logged), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._rest:
            self.add(b"\n")


def _count(group: bytes, name: bytes, amount: bytes) -> None:
    try:
        count((group + b"." + name).decode(errors="backslashreplace"), int(amount))
    except ValueError as error:
        raise InputError(f"reporter:counter: {error}") from None


def _check_status(status: int, program: str, last_line: str) -> None:
    number = -status if status < 0 else status - _SIGNALLED
    # We read to the end, so only a later command of the pipe, such as `head`, can have caused that.
    if status == 0 or number == signal.SIGPIPE:
        return
    message = f"{program} exited with status {status}"
    if number in set(signal.Signals):
        name = signal.Signals(number).name
        message = f"{program} was killed by {name}" if status < 0 else f"{message} ({name})"
    if last_line:
        message += f": {last_line}"
    elif status == 1:
        message += (
            " and no message; if that is grep finding nothing, use `{ grep X || [ $? = 1 ]; }`"
        )
    raise (NodeError if status == _NOT_FOUND else ProgramFailed)(message)


def _stops_at_a_failed_pipe(command: str) -> bool:
    """Whether something follows a pipe that runs only if the pipe's status is 0."""
    bare = re.sub(_QUOTED, "x", command).strip().rstrip(";")
    after_pipe = re.split(r"(?<!\|)\|(?!\|)", bare, maxsplit=1)[-1]
    exits_early = re.search(r"\bset\s+(-[a-z]*e|-o\s+errexit)", bare)
    return "&&" in after_pipe or bool(exits_early and re.search("[;\n]", after_pipe))


def _shortened(command: str) -> str:
    text = " ".join(hide_secrets(command).split())
    return shorten(text, _SHOWN_CHARACTERS)


def _kill_tree(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        shell = psutil.Process(pid)
        shell.suspend()  # or it might start its next command meanwhile
        for process in [*shell.children(recursive=True), shell]:
            with suppress(psutil.Error):
                process.kill()
