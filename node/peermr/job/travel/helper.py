"""Calling a function in a new process, for a client that must not run it in its own.

Starting Python takes longer than a small job does, so a helper stays, and has a child waiting.
Its standard input and output are a socket to the client, on which it first says its pid.

A child first imports the libraries that the job file begins with. If it is then still safe to fork,
it serves in the helper's place, for as long as the requests need just those.
"""

import atexit
import gc
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple, NoReturn

from peermr.errors import Refused
from peermr.job.environment import Environment, SecretFilter, applied

if TYPE_CHECKING:
    from peermr.job.travel.apart import Preimport

_HELPER = "import gc; gc.disable(); import peermr.job.travel.helper as h; h.helper_main()"
_ASKED = b"?"  # a child that ends without it got no request, and must cause no reply
_ASK_AGAIN = b"!"


class _Request(NamedTuple):
    folder: str
    search_path: list[str]
    variables: dict[str, str]  # the client's
    environment: Environment  # the job's
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # the first is the job file
    may_preimport: bool = True


class _Helper:
    """One that another process has started on `channel`, or else a new one."""

    def __init__(self, channel: socket.socket | None = None) -> None:
        self._process = self._pid = None
        if channel is None:
            channel, theirs = socket.socketpair()
            with theirs:
                command, end = [sys.executable, "-P", "-c", _HELPER], theirs.fileno()
                self._process = subprocess.Popen(command, stdin=end, stdout=end, process_group=0)
        channel.setblocking(True)
        self._descriptor = channel.fileno()
        with channel:  # it stays open for the file
            self._file = channel.makefile("rwb")

    def is_alive(self) -> bool:
        """Between requests. This waits until it has started."""
        try:
            self._pid = self._pid or pickle.load(self._file)
        except (OSError, EOFError):
            return False
        return not self._has_hung_up()

    def ask(self, request: object) -> Any:
        pickle.dump(request, self._file)
        self._file.flush()
        return pickle.load(self._file)

    def end(self) -> None:
        """One that has not said its pid has had no request, and ends when it is hung up on."""
        pid = self._process.pid if self._process else None if self._has_hung_up() else self._pid
        if pid is not None:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        with suppress(OSError):
            self._file.close()
        if self._process is not None:
            self._process.wait()

    def _has_hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return any(events & select.POLLHUP for _, events in poll.poll(0))


_idle_helpers: list[_Helper] = []
os.register_at_fork(after_in_child=_idle_helpers.clear)


def have_a_helper(channel: socket.socket | None = None) -> None:
    """Spare the first request from waiting for one. It may have been started on `channel`."""
    if channel is not None or not _idle_helpers:
        _idle_helpers.append(_Helper(channel))


@atexit.register
def end_helpers() -> None:
    with suppress(IndexError):
        while True:
            _idle_helpers.pop().end()


def in_a_child(
    environment: Environment, function: Callable[..., Any], path: str | os.PathLike[str], *more: Any
) -> Any:
    """`function(path, *more)`, in the caller's folder and with its variables and import path."""
    search_path = [os.path.abspath(entry) for entry in sys.path]
    arguments = (os.fspath(path), *more)
    request = _Request(os.getcwd(), search_path, dict(os.environ), environment, function, arguments)
    helper = _take_a_helper()
    try:
        requests = (request, request, request._replace(may_preimport=False))
        status, printed, answer = next(filter(None, map(helper.ask, requests)))
    except BaseException as error:
        helper.end()
        if isinstance(error, OSError | EOFError):
            raise Refused(f"cannot load {path}: the process that imports it has ended") from None
        raise
    _idle_helpers.append(helper)
    if printed:
        secrets = SecretFilter(environment)
        text = (secrets.filter(printed) + secrets.rest()).decode(errors="backslashreplace")
        print(text, end="", file=sys.stderr)
    if not answer:
        raise Refused(f"cannot load {path}: its process ended early, with status {status}")
    if isinstance(outcome := pickle.loads(answer), Refused):
        raise outcome
    return outcome


def _take_a_helper() -> _Helper:
    with suppress(IndexError):
        while not (helper := _idle_helpers.pop()).is_alive():
            helper.end()
        return helper
    (helper := _Helper()).is_alive()  # if not, the request says so
    return helper


def helper_main() -> None:
    """Serve one request at a time, until the client hangs up."""
    import peermr.job.travel.apart  # noqa: F401 (what is asked for)

    with suppress(ConnectionError):
        os.write(1, pickle.dumps(os.getpid()))
        _serve()


def _serve(imported: "Preimport | None" = None, first: _Request | None = None) -> None:
    """With libraries `imported`, it returns at the first request that they do not fit."""
    gc.freeze()  # or each child's collector would touch, and so copy, all of these pages
    gc.enable()
    while True:
        # Files and not pipes, which a process that the job starts could hold open.
        with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as answer:
            if (pid := os.fork()) == 0:
                _answer_next_request(printed, answer, imported, first)
            first, status = None, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            printed.seek(0)
            answer.seek(0)
            mark = answer.read(len(_ASKED))
            if not mark or (mark == _ASK_AGAIN and imported):
                return
            reply = (status, printed.read(), answer.read()) if mark == _ASKED else None
            pickle.dump(reply, sys.stdout.buffer)
            sys.stdout.flush()


def _answer_next_request(
    printed: IO[bytes], answer: IO[bytes], imported: "Preimport | None", request: _Request | None
) -> NoReturn:
    from peermr.job.travel.apart import Preimport

    try:
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        request = request or pickle.load(sys.stdin.buffer)
        os.write(answer.fileno(), _ASKED)
        channel, path = os.dup(0), request.arguments[0]
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.chdir(request.folder)
        sys.path[:] = request.search_path
        if os.environ != request.variables and not imported:
            os.environ.clear()
            os.environ.update(request.variables)
        needed = Preimport(path, request.search_path, request.variables, request.environment)
        if imported:
            if not imported.fits(needed):
                _have_it_asked_again(answer)
            imported.reseed()
        elif request.may_preimport and (sharing := needed.run()) != "not shared":
            if sharing == "shared":
                os.pwrite(answer.fileno(), _ASK_AGAIN, 0)
                sys.stdout.flush()
                os.dup2(channel, 0)
                os.dup2(channel, 1)
                os.close(channel)
                _serve(needed, request)
            _have_it_asked_again(answer)
        os.close(channel)
        try:
            with applied(request.environment):
                outcome = request.function(*request.arguments)
        except Refused as error:
            outcome = error
        answer.write(pickle.dumps(outcome))
        answer.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(1)  # the job may have started threads that never end


def _have_it_asked_again(answer: IO[bytes]) -> NoReturn:
    os.pwrite(answer.fileno(), _ASK_AGAIN, 0)
    os._exit(1)
