"""The file that lists a cluster's machines, one a line:

[USER@]HOST[:SSH_PORT] [address=HOST[:PORT]] [slots=N] [memory=SIZE] [gpus=N]   # a comment
"""

import re
from pathlib import Path

import msgspec

from peermr.daemon.config import MAX_SLOTS
from peermr.errors import Refused
from peermr.launch.node_process import FOUND, NodeSize
from peermr.net.addresses import format_address, is_wildcard, parse_address
from peermr.sizes import parse_size
from peermr_protocol.records.spec import MAX_GPUS

# ssh would take a leading dash for an option, and may hand a name to a ProxyCommand's shell.
_USER = re.compile(r"\w[\w.@-]*")


class Host(msgspec.Struct, frozen=True):
    line: int
    name: str  # as ssh knows it, so maybe an alias
    user: str | None = None
    ssh_port: int | None = None
    address: str | None = None  # of its node
    slots: int | None = None
    size: NodeSize = FOUND

    def __str__(self) -> str:
        place = format_address(self.name, self.ssh_port) if self.ssh_port else self.name
        return f"{self.user}@{place}" if self.user else place


def read_hosts(path: str) -> list[Host]:
    try:
        lines = Path(path).read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise Refused(f"cannot read the hosts file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise Refused(f"the hosts file {path} is not UTF-8 text; save it as that") from error
    hosts = []
    for number, line in enumerate(lines, 1):
        if words := line.partition("#")[0].split():
            try:
                hosts.append(_parse_line(number, *words))
            except Refused as error:
                raise Refused(f"{path}, line {number}: {error}") from None
    if not hosts:
        raise Refused(f"the hosts file {path} names no host")
    return hosts


def _parse_line(number: int, destination: str, *settings: str) -> Host:
    user, at, place = destination.rpartition("@")
    if destination.startswith("-") or place.startswith("-"):
        raise Refused(f"{destination!r} is not a host: a name may not start with '-'")
    if at and not _USER.fullmatch(user):
        raise Refused(f"{user!r} is not a user name")
    name, ssh_port = parse_address(place, default_port=0)
    if not place.startswith("["):
        name = place[: len(name)]  # ssh matches an alias by its case
    address, slots, memory_bytes, gpus = None, None, None, None
    for setting in settings:
        key, _, value = setting.partition("=")
        if key == "address":
            address = _node_address(value)
        elif key == "slots":
            slots = _number(key, value, MAX_SLOTS)
        elif key == "memory":
            memory_bytes = parse_size(value, key, "1M")
        elif key == "gpus":
            gpus = _number(key, value, MAX_GPUS)
        else:
            raise Refused(
                f"{setting!r} is none of address=HOST:PORT, slots=N, memory=SIZE and gpus=N; "
                "write one host a line"
            )
    return Host(
        number, name, user or None, ssh_port or None, address, slots, NodeSize(memory_bytes, gpus)
    )


def _node_address(text: str) -> str:
    host, port = parse_address(text)
    if is_wildcard(host) or not port:
        raise Refused(f"address={text} names no place that other nodes can reach")
    return format_address(host, port)


def _number(name: str, text: str, most: int) -> int:
    if not re.fullmatch("[0-9]{1,4}", text) or int(text) > most:
        raise Refused(f"{name} must be a number from 0 to {most:,}, not {text!r}")
    return int(text)
