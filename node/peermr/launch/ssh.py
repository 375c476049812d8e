"""Running peermr on another machine, through the user's own ssh and its configuration."""

import os
import re
import shlex
import subprocess
from typing import Self

import msgspec

from peermr.errors import NodeError, Refused
from peermr.launch.hosts_file import Host

_CONNECT_SECONDS = 10
_COMMAND_SECONDS = 60  # with the login, and Python's start on a slow shared home folder
_SSH_FAILED = 255
_NOT_RUNNABLE = (126, 127)  # as shells report it
_REFUSED = 2  # peermr's own status, when it has started nothing
_SHOWN_LINES = 8
# OpenSSH's last words when it has not logged in. After any others, the command may have run.
_NO_LOGIN = re.compile(
    r"^ssh: (Could not resolve hostname|connect to host) |: Permission denied \(.*\)\.$"
    r"|^Host key verification failed\.$"
)


class NotRun(NodeError):
    """A command that is known to have done nothing on its host."""


class Ssh(msgspec.Struct, frozen=True):
    command: tuple[str, ...]  # that runs peermr there
    config: str | None = None

    @classmethod
    def from_flags(cls, command: str, config: str | None) -> Self:
        try:
            words = tuple(shlex.split(command))
        except ValueError as error:
            raise Refused(f"cannot split --remote-command into words: {error}") from None
        if not words:
            raise Refused("--remote-command is empty")
        if config is not None and not os.path.exists(config):
            raise Refused(f"--ssh-config {config} does not exist")
        return cls(words, config and os.path.abspath(config))

    def real_name(self, host: Host) -> str:
        """The name that an alias in ssh's configuration stands for. Nothing is dialled."""
        settings = self._call(host, ["-G"], [], b"").decode(errors="replace").splitlines()
        return next(line.split()[1] for line in settings if line.startswith("hostname "))

    def run(self, host: Host, arguments: list[str], stdin: bytes) -> bytes:
        """What `peermr ARGUMENTS` prints there. NodeError or NotRun if it, or ssh, fails."""
        # Several calls run at once, so none may ask for a password.
        options = ["-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={_CONNECT_SECONDS}"]
        line = " ".join(map(_quote, [*self.command, *arguments]))
        return self._call(host, options, [line], stdin)

    def _call(self, host: Host, options: list[str], remote: list[str], stdin: bytes) -> bytes:
        flags = {"-F": self.config, "-l": host.user, "-p": host.ssh_port}
        given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        try:
            done = subprocess.run(
                ["ssh", *options, *given, "--", host.name, *remote],
                input=stdin,
                capture_output=True,
                timeout=_COMMAND_SECONDS,
            )
        except OSError as error:
            raise NotRun(f"cannot run ssh on this machine: {error.strerror}") from error
        except subprocess.TimeoutExpired:
            raise NodeError(f"no answer within {_COMMAND_SECONDS} s") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().splitlines()[-_SHOWN_LINES:]
            is_login_failure = done.returncode == _SSH_FAILED and _NO_LOGIN.search(
                "".join(said[-1:])
            )
            has_failed_early = is_login_failure or done.returncode in (_REFUSED, *_NOT_RUNNABLE)
            has_answered = done.stdout.rstrip().endswith(b"}")
            kind = NotRun if has_failed_early and not has_answered else NodeError
            raise kind("\n  ".join([self._explain(done.returncode), *said]))
        return done.stdout

    def _explain(self, status: int) -> str:
        if status == _SSH_FAILED:
            return "ssh failed; it must be able to log in without asking anything"
        if status in _NOT_RUNNABLE:
            return (
                f"cannot run `{shlex.join(self.command)}` there; install peermr, or give its path "
                "with --remote-command"
            )
        return f"`{shlex.join(self.command)}` ended with status {status}"


def _quote(word: str) -> str:
    """For the remote shell, which is left nothing to expand but the home folder."""
    return f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word)
