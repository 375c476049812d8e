"""Machines made of network namespaces on one bridge, whose links can be cut. Needs root.

The bridge lies in the namespace that `isolation.py` has given this process, so the test, its
client and all that they start are on this network, and on no other. Each machine lasts only as
long as a `cat` that reads a pipe from this process, so nothing is left behind however that ends.
"""

import os
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from tests.support.isolation import feed, is_isolated

MAX_MACHINES = 250
_SUBNET = "10.74.70"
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


class Traffic(NamedTuple):
    received_bytes: int
    sent_bytes: int


class Namespace:
    """One machine's network; with no `holder`, this process's own."""

    def __init__(self, host: str, holder: int | None = None) -> None:
        self.host = host
        self.pid = holder or os.getpid()
        # Runs a command in it.
        self.prefix = ["nsenter", "--target", str(holder), "--net"] if holder else []

    def ip(self, *commands: str) -> None:
        feed([*self.prefix, "ip", "-batch", "-"], commands)

    def nft(self, *commands: str) -> None:
        feed([*self.prefix, "nft", "-f", "-"], commands)

    def traffic(self, device: str = "eth0") -> Traffic:
        """For the bridge, that leaves out what it only passed on."""
        rows = map(str.split, Path(f"/proc/{self.pid}/net/dev").read_text().splitlines())
        return next(Traffic(int(row[1]), int(row[9])) for row in rows if row[0] == f"{device}:")


def _hold_a_namespace(stack: ExitStack) -> int:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    holder = stack.enter_context(
        subprocess.Popen(["unshare", "-n", "-m", "cat"], start_new_session=True, **pipes)
    )
    # Only the echo proves that the pid leads to the new namespace.
    holder.stdin.write(b".")
    if holder.stdout.read(1) != b".":
        raise OSError("unshare could not make a network namespace")
    return holder.pid


class BridgedNetwork:
    """The hub holds the bridge. It is the place for clients, and always reaches every machine."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __enter__(self) -> Self:
        if not is_isolated():
            raise RuntimeError("call `isolate` first, before any thread starts")
        with ExitStack() as stack:
            self.hub = Namespace(f"{_SUBNET}.254")
            self.hub.ip("link add hub type bridge")
            stack.callback(self.hub.ip, "link delete hub")
            self.hub.ip(f"address add {self.hub.host}/24 dev hub", "link set hub up")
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
        machine = Namespace(f"{_SUBNET}.{number}", _hold_a_namespace(stack))
        self.hub.ip(
            f"link add to{number} type veth peer name eth0 netns {machine.pid}",
            f"link set to{number} master hub up",
        )
        # The kernel would remove it too, but maybe only after the next network wants the name.
        stack.callback(self.hub.ip, f"link delete to{number}")
        machine.ip("link set lo up", f"address add {machine.host}/24 dev eth0", "link set eth0 up")
        machine.nft(_RULES)
        return machine
