"""Importing job files in another process, for a client that must not do that in its own.

Starting Python takes longer than a small job does, so a helper stays, and has a child waiting.
Its standard input and output are a socket to the client, on which it first says its pid.

The child is warm, as a worker is: it keeps its libraries, and undoes the rest after each request.
If it cannot, it ends. The helper then replies for it, and forks another.
"""

import atexit
import gc
import os
import pickle
import select
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple, NoReturn, cast

from peermr.errors import Refused
from peermr.job.environment import Environment, SecretFilter, applied

_HELPER = "import gc; gc.disable(); import peermr.engine.warm.helper as h; h.helper_main()"
_ASKED = b"?"  # a child that ends without it got no request, and must cause no reply
_ASK_AGAIN = b"!"
_LOOK_SECONDS = 1.0


class _Request(NamedTuple):
    folder: str
    search_path: list[str]
    variables: dict[str, str]  # the client's
    environment: Environment  # the job's
    site: str  # the folder of the job's packages, if any
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # the first is the job file

    @property
    def surroundings(self) -> object:
        """What a library may read at its import."""
        folder = os.path.dirname(os.path.realpath(os.path.join(self.folder, self.arguments[0])))
        return folder, self.search_path, self.variables, self.environment, self.site


class NeedsNewProcess(BaseException):
    """Asks for a new process, since earlier requests may have changed this one's outcome."""


class _Replaced(Exception):
    """The job's packages replace one that the helper has imported."""


class _Helper:
    """A helper process: one already started on `channel`, or else a new one that enters `site`."""

    def __init__(self, channel: socket.socket | None = None, site: str = "") -> None:
        self.site = site
        self._process = self._pid = None
        if channel is None:
            from peermr.packages import entering

            channel, theirs = socket.socketpair()
            with theirs:
                command, end = entering.python_command(site, _HELPER), theirs.fileno()
                self._process = subprocess.Popen(command, stdin=end, stdout=end, process_group=0)
        channel.setblocking(True)
        self._descriptor = channel.fileno()
        with channel:  # it stays open for the file
            self._file = channel.makefile("rwb")

    def is_alive(self) -> bool:
        """Whether it can take a request. This waits until it has started."""
        try:
            self._pid = self._pid or pickle.load(self._file)
        except (OSError, EOFError):
            return False
        return not _has_hung_up(self._descriptor)

    def ask(self, request: object) -> Any:
        pickle.dump(request, self._file)
        self._file.flush()
        return pickle.load(self._file)

    def end(self) -> None:
        """Kill it. One that has not said its pid ends by itself when it is hung up on."""
        pid = None if _has_hung_up(self._descriptor) else self._pid
        pid = self._process.pid if self._process else pid
        if pid is not None:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        with suppress(OSError):
            self._file.close()
        if self._process is not None:
            self._process.wait()


def _has_hung_up(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return any(events & select.POLLHUP for _, events in poll.poll(0))


_idle_helpers: list[_Helper] = []
_entered_helpers: list[_Helper] = []  # the latest that was started for one environment alone
os.register_at_fork(after_in_child=_idle_helpers.clear)
os.register_at_fork(after_in_child=_entered_helpers.clear)


def have_a_helper(channel: socket.socket | None = None) -> None:
    """Start a helper ahead of the first request, or take the one that runs on `channel`."""
    if channel is not None or not _idle_helpers:
        _idle_helpers.append(_Helper(channel))


@atexit.register
def end_helpers() -> None:
    for helpers in (_idle_helpers, _entered_helpers):
        with suppress(IndexError):
            while True:
                helpers.pop().end()


def in_a_child(
    environment: Environment,
    function: Callable[..., Any],
    path: str | os.PathLike[str],
    *more: Any,
    site: str = "",
) -> Any:
    """`function(path, *more)`, in the caller's folder and with its variables and import path."""
    search_path = [os.path.abspath(entry) for entry in sys.path]
    arguments = (os.fspath(path), *more)
    surroundings = os.getcwd(), search_path, dict(os.environ), environment, site
    request = _Request(*surroundings, function, arguments)
    is_known = any(helper.site == site for helper in _entered_helpers)
    if is_known or isinstance(outcome := _ask(request, _idle_helpers, ""), _Replaced):
        outcome = _ask(request, _entered_helpers, site)
    if isinstance(outcome, Refused):
        raise outcome
    return outcome


def _ask(request: _Request, helpers: list[_Helper], site: str) -> Any:
    helper, path = _take_a_helper(helpers, site), request.arguments[0]
    try:
        status, printed, answer = helper.ask(request) or helper.ask(request)
    except BaseException as error:
        helper.end()
        if isinstance(error, OSError | EOFError):
            raise Refused(f"cannot load {path}: the process that imports it has ended") from None
        raise
    helpers.append(helper)
    if printed:
        secrets = SecretFilter(request.environment)
        text = (secrets.filter(printed) + secrets.rest()).decode(errors="backslashreplace")
        print(text, end="", file=sys.stderr)
    if not answer:
        raise Refused(f"cannot load {path}: its process ended early, with status {status}")
    return pickle.loads(answer)


def _take_a_helper(helpers: list[_Helper], site: str) -> _Helper:
    with suppress(IndexError):
        while (helper := helpers.pop()).site != site or not helper.is_alive():
            helper.end()
        return helper
    (helper := _Helper(site=site)).is_alive()  # if not, the request says so
    return helper


def helper_main() -> None:
    """Serve one request at a time, until the client hangs up."""
    import peermr.engine.warm.apart  # noqa: F401 (what is asked for)

    gc.freeze()  # or each child's collector would touch, and so copy, all of these pages
    gc.enable()
    signal.signal(signal.SIGALRM, _end_if_left)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
    with suppress(ConnectionError):
        os.write(1, pickle.dumps(os.getpid()))
        while True:
            # Files and not pipes, which a process that the job starts could hold open.
            with tempfile.TemporaryFile("w+b", 0) as printed, tempfile.TemporaryFile() as answer:
                if (pid := os.fork()) == 0:
                    _be_the_child(printed, answer)
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                if not _reply(sys.stdout.buffer, status, printed, answer):
                    return


def _end_if_left(*_: object) -> None:
    """End if the client has died, which a child in a long import would not notice."""
    if _has_hung_up(0):
        os.killpg(0, signal.SIGKILL)


def _reply(channel: IO[bytes], status: int, printed: IO[bytes], answer: IO[bytes]) -> bool:
    """Send what the files hold, and empty them. False if there was no request."""
    text, data = _take(printed), _take(answer)
    if data:
        pickle.dump((status, text, data[1:]) if data.startswith(_ASKED) else None, channel)
        channel.flush()
    return bool(data)


def _take(file: IO[bytes]) -> bytes:
    file.seek(0)
    data = file.read()
    file.seek(0)
    file.truncate()
    return data


def _be_the_child(printed: IO[bytes], answer: IO[bytes]) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        channel = cast(IO[bytes], socket.socket(fileno=os.dup(0)).makefile("rwb"))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for _ in _answers(channel, printed, answer):
            _reply(channel, 0, printed, answer)
    except NeedsNewProcess:
        os.pwrite(answer.fileno(), _ASK_AGAIN, 0)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            _flush()
        finally:
            os._exit(1)  # the job may have started threads that never end


def _answers(channel: IO[bytes], printed: IO[bytes], answer: IO[bytes]) -> Iterator[None]:
    """Answer requests, and yield after each that leaves this process fit for another."""
    from peermr.engine.warm.process import WarmProcess

    process, surroundings, descriptors = None, None, _count_open()
    while True:
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        request: _Request = pickle.load(channel)
        os.write(answer.fileno(), _ASKED)
        os.chdir(request.folder)
        sys.path[:] = request.search_path
        surroundings = surroundings or request.surroundings
        if request.surroundings != surroundings:
            raise NeedsNewProcess
        if process is None and os.environ != request.variables:
            os.environ.clear()
            os.environ.update(request.variables)
        if request.site:
            from peermr.packages import entering

            if not entering.can_enter(request.site):
                answer.write(pickle.dumps(_Replaced()))
                answer.flush()
                return
            entering.enter(request.site)
        process = process or WarmProcess(_ask_for_a_new_process)
        process.begin(request.environment)
        try:
            with applied(request.environment):
                outcome = request.function(*request.arguments)
                process.check_load()
        except Refused as error:
            process.doubt_error()
            outcome = error
        answer.write(pickle.dumps(outcome))
        answer.flush()
        _flush()
        # What is still open may be a lock or a GPU, which the workers are about to need.
        if isinstance(outcome, Refused) or not process.end() or _count_open() > descriptors:
            return
        yield


def _count_open() -> int:
    """How many files, devices and sockets are open. An event loop's descriptors do not count."""
    count = 0
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # that of the listing
            count += bool(stat.S_IFMT(os.fstat(int(name)).st_mode))
    return count


def _ask_for_a_new_process() -> NoReturn:
    raise NeedsNewProcess


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
