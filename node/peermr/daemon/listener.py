"""The node's one socket, and the address under which others reach it."""

import errno
import socket

from peermr.daemon.config import NodeConfig
from peermr.errors import Refused
from peermr.net.addresses import format_address, is_loopback, is_wildcard, parse_address

BACKLOG = 1024


def open_listener(config: NodeConfig) -> socket.socket:
    if config.listen_fd is not None:
        listener = socket.socket(fileno=config.listen_fd)
        listener.set_inheritable(False)
        listener.listen(BACKLOG)
        return listener
    host, port = parse_address(config.listen)
    try:
        # IPv4 first, where a name such as localhost has both.
        family, _, _, _, place = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(
            place, family=family, backlog=BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        causes: dict[int | None, str] = {
            errno.EADDRINUSE: "the port is in use; choose another with --listen",
            errno.EADDRNOTAVAIL: "that is not an address of this machine",
        }
        cause = causes.get(error.errno) if isinstance(error, OSError) else None
        raise Refused(f"cannot listen on {config.listen}: {cause or error}") from error


def advertised_address(config: NodeConfig, bound_host: str, bound_port: int) -> str:
    if config.advertise is not None:
        host, port = parse_address(config.advertise, default_port=bound_port)
        if is_wildcard(host):
            raise Refused(f"--advertise {config.advertise} names no machine that others can reach")
    elif is_wildcard(bound_host):
        host, port = socket.gethostname().lower(), bound_port
    else:
        host = parse_address(config.listen)[0] if config.listen_fd is None else bound_host
        port = bound_port
    address = format_address(host, port or bound_port)
    if is_loopback(host):
        for other in config.join:
            if not is_loopback(parse_address(other)[0]):
                raise Refused(
                    f"this node would be known as {address}, which {other} cannot reach; give "
                    f"--listen or --advertise an address of this machine, or --listen "
                    f"0.0.0.0:{bound_port}"
                )
    return address
