"""Machines made of network namespaces on one bridge, whose links can be cut. Needs root.

Each namespace lasts only as long as a `cat` that reads a pipe from this process. So nothing is
left behind however this process ends, and the real network is never touched.
"""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

MAX_MACHINES = 250
_TOOLS = ("unshare", "nsenter", "ip", "nft")
_UNSHARE = ("unshare", "-n", "-m")
_SUBNET = "10.74.70"
_CLONE_NEWNET = 0x40000000
_RULES = """
table ip links {
    set cut { type ipv4_addr; }
    chain input { type filter hook input priority 0; ip saddr @cut drop; }
}
"""
_MOUNT_AND_RUN = """
while [ "$1" != -- ]; do mount -n --bind "$1" "$2" || exit; shift 2; done
shift
exec "$@"
"""


def seeing(stand_ins: Mapping[Path, Path]) -> list[str]:
    """A prefix for a command, which finds at each of these paths its stand-in.

    The mounts are in a namespace of the command's own, and end with it. The pid stays the same.
    """
    pairs = [str(path) for place, stand_in in stand_ins.items() for path in (stand_in, place)]
    return ["unshare", "--mount", "sh", "-c", _MOUNT_AND_RUN, "sh", *pairs, "--"]


def obstacle() -> str | None:
    """Why no such network can be made here, if none can."""
    if os.geteuid() != 0:
        return "network namespaces need root"
    if missing := [tool for tool in _TOOLS if shutil.which(tool) is None]:
        return f"network namespaces need these programs: {', '.join(missing)}"
    trial = subprocess.run([*_UNSHARE, "nft", _RULES], capture_output=True, text=True)
    return f"cannot make a network namespace: {trial.stderr.strip()}" if trial.returncode else None


def _set_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter the network namespace")


class Namespace:
    def __init__(self, host: str, stack: ExitStack) -> None:
        self.host = host
        holder = stack.enter_context(
            subprocess.Popen(
                [*_UNSHARE, "cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        )
        assert holder.stdin and holder.stdout
        # Only the echo proves that the pid no longer leads to the real network.
        holder.stdin.write(b".")
        if holder.stdout.read(1) != b".":
            raise OSError("unshare could not make a network namespace")
        self.pid = holder.pid
        self.prefix = ["nsenter", "--target", str(holder.pid), "--net"]  # runs a command in it

    def ip(self, *commands: str) -> None:
        self._feed(["ip", "-batch", "-"], commands)

    def nft(self, *commands: str) -> None:
        self._feed(["nft", "-f", "-"], commands)

    def enter(self) -> None:
        """Move the calling thread here, and so the threads and processes that it starts."""
        with open(f"/proc/{self.pid}/ns/net") as here:
            _set_namespace(here.fileno())

    @contextmanager
    def entered(self) -> Iterator[None]:
        with open("/proc/thread-self/ns/net") as home:
            self.enter()
            try:
                yield
            finally:
                _set_namespace(home.fileno())

    def _feed(self, program: list[str], commands: Iterable[str]) -> None:
        script = "".join(f"{command}\n" for command in commands)
        subprocess.run([*self.prefix, *program], input=script, text=True, check=True)


class BridgedNetwork:
    """The hub holds the bridge. It is the place for clients, and always reaches every machine."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.hub = Namespace(f"{_SUBNET}.254", stack)
            self.hub.ip(
                "link set lo up",
                "link add hub type bridge",
                f"address add {self.hub.host}/24 dev hub",
                "link set hub up",
            )
            self.machines = [self._add_machine(n + 1, stack) for n in range(self._size)]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def cut(self, senders: Iterable[Namespace], receivers: Iterable[Namespace]) -> None:
        """Silently drop the packets that go this one way."""
        hosts = ", ".join(sender.host for sender in senders)
        for receiver in receivers:
            receiver.nft(f"add element ip links cut {{ {hosts} }}")

    def heal(self) -> None:
        for machine in self.machines:
            machine.nft("flush set ip links cut")

    def _add_machine(self, number: int, stack: ExitStack) -> Namespace:
        machine = Namespace(f"{_SUBNET}.{number}", stack)
        self.hub.ip(
            f"link add to{number} type veth peer name eth0 netns {machine.pid}",
            f"link set to{number} master hub up",
        )
        machine.ip("link set lo up", f"address add {machine.host}/24 dev eth0", "link set eth0 up")
        machine.nft(_RULES)
        return machine
