"""Node addresses: `host:port`, with an IPv6 host in brackets. An address is also a node's id."""

import ipaddress
import re

from peermr.errors import Refused

DEFAULT_PORT = 7470

_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    """The host, in its one canonical spelling, and the port."""
    refusal = Refused(f"{text!r} is not an address: write HOST, HOST:PORT or [IPV6]:PORT")
    match = _ADDRESS.fullmatch(text.strip())
    if match is None or len(text) > 260:
        raise refusal
    try:
        host = str(ipaddress.IPv6Address(match["ipv6"])) if match["ipv6"] else match["name"].lower()
    except ValueError:
        raise refusal from None
    port = int(match["port"] or default_port)
    if port > 65535:
        raise Refused(f"{text!r} is not an address: the highest port is 65535")
    return host, port


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_addresses(text: str) -> list[str]:
    """The distinct addresses of a comma-separated list, in order and in canonical spelling."""
    addresses = (format_address(*parse_address(part)) for part in text.split(",") if part.strip())
    return list(dict.fromkeys(addresses))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_wildcard(host: str) -> bool:
    return host in ("0.0.0.0", "::")
