"""Keeping the tests off the real network, and noticing those that try to reach it.

As root on Linux, the process moves into an empty network namespace, and all that it starts is born
there. Its only way out is a device that leads nowhere, on which the kernel refuses and notes each
connection. Anywhere else, an audit hook does the same for this process's own sockets.
"""

import ctypes
import functools
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from peermr.net.addresses import format_address, is_loopback, is_wildcard

_TOOLS = ("unshare", "nsenter", "ip", "nft")
_CLONE_NEWNET = 0x40000000
# Both addresses are reserved for documentation.
_DEAD_END = (
    "link set lo up",
    "link add outside up type bridge",
    "address add 192.0.2.1/32 dev outside",
    "address add 2001:db8::1/128 dev outside nodad",
    "route add 0.0.0.0/0 dev outside",
    "route add ::/0 dev outside",
)
_RULES = """
table inet outside {
    set dialled4 { type ipv4_addr . inet_service; flags dynamic; }
    set dialled6 { type ipv6_addr . inet_service; flags dynamic; }
    chain output {
        type filter hook output priority 0;
        # Only dials: a closed socket may go on sending to a machine that an earlier test had.
        oifname "outside" tcp flags & (syn | ack) == syn add @dialled4 { ip daddr . tcp dport }
        oifname "outside" tcp flags & (syn | ack) == syn add @dialled6 { ip6 daddr . tcp dport }
        oifname "outside" meta l4proto tcp reject with tcp reset
        oifname "outside" drop
    }
}
"""


def feed(program: list[str], commands: Iterable[str]) -> None:
    subprocess.run(program, input="".join(f"{line}\n" for line in commands), text=True, check=True)


@functools.cache
def isolate() -> str | None:
    """Move into an empty namespace for good, or say why not. Earlier threads stay behind."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need Linux and root"
    if missing := [tool for tool in _TOOLS if shutil.which(tool) is None]:
        return f"network namespaces need these programs: {', '.join(missing)}"
    trial = subprocess.run(["unshare", "-n", "-m", "nft", _RULES], capture_output=True, text=True)
    if trial.returncode:
        return f"cannot make a network namespace: {trial.stderr.strip()}"
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot leave the network namespace")
    feed(["nft", "-f", "-"], [_RULES])
    feed(["ip", "-batch", "-"], _DEAD_END)
    return None


def is_isolated() -> bool:
    """Whether the calling thread is in such a namespace."""
    return "outside" in dict(socket.if_nameindex()).values()


class KernelWatch:
    """The refused connections of every process in this namespace."""

    def __init__(self) -> None:
        self._opened = self._count_opened()

    def take_refused(self) -> list[str]:
        before, self._opened = self._opened, self._count_opened()
        if self._opened == before:  # which spares most tests the start of a program
            return []
        listed = json.loads(subprocess.check_output(["nft", "-j", "list sets table inet outside"]))
        sets = [entry["set"] for entry in listed["nftables"] if "set" in entry]
        refused = [format_address(*item["concat"]) for s in sets for item in s.get("elem", ())]
        if refused:
            feed(["nft", "-f", "-"], [f"flush set inet outside {s['name']}" for s in sets])
        return refused

    def _count_opened(self) -> str:
        lines = Path("/proc/thread-self/net/snmp").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith("Tcp:"))
        return values[names.index("ActiveOpens")]


class AuditWatch:
    """The refused connections of this process, where it cannot be isolated."""

    def __init__(self) -> None:
        self._refused: list[str] = []
        sys.addaudithook(self._audit)

    def take_refused(self) -> list[str]:
        refused, self._refused = self._refused, []
        return refused

    def _audit(self, event: str, arguments: tuple) -> None:
        if event != "socket.connect" or arguments[0].family == socket.AF_UNIX:
            return
        host, port = arguments[1][:2]
        if arguments[0].type == socket.SOCK_STREAM and not (is_loopback(host) or is_wildcard(host)):
            self._refused.append(format_address(host, port))
            raise ConnectionRefusedError(f"tests connect only to loopback, and not to {host}")
