"""The far end of `cluster up --hosts`: one request on stdin starts or ends one node.

The request holds the token, which so appears on no command line and in no file.
"""

import fcntl
import os
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from peermr.daemon.config import NodeConfig
from peermr.daemon.data.data_folder import remove, remove_if_empty
from peermr.daemon.listener import advertised_address, open_listener
from peermr.errors import Refused
from peermr.launch.background import BackgroundNode, delete_node, end_nodes
from peermr.launch.node_process import FOUND, NodeSize, last_words, share_machine, start_node
from peermr.net.addresses import format_address, is_loopback, parse_address
from peermr.storage.files import write_atomically
from peermr.storage.output.decisions import pack_claim
from peermr.storage.state_folder import state_folder

# Chosen by the caller, who can so end a node even if it never heard that the node had started.
Name = Annotated[str, msgspec.Meta(pattern=r"\Acluster-[0-9a-f]+-[0-9]+\Z")]


class Start(msgspec.Struct, frozen=True, tag=True):
    version: Literal[1]
    name: Name
    token: str
    address: str
    join: tuple[str, ...]
    slots: int | None
    sizes: tuple[NodeSize, ...] = (FOUND,)  # of all the nodes on its machine
    place: int = 0  # its own among those


class Stop(msgspec.Struct, frozen=True, tag=True):
    version: Literal[1]
    name: Name


class Answer(msgspec.Struct, frozen=True):
    version: Literal[1]
    node: BackgroundNode | None  # the one that was started, or was running and has been ended
    last_words: str = ""
    claims: tuple[bytes, ...] = ()  # of the jobs that the ended node still held


def answer(request_json: bytes) -> Answer:
    try:
        request: Start | Stop = msgspec.json.decode(request_json, type=Start | Stop)
    except msgspec.DecodeError as error:
        raise Refused(f"the request is not from this version of peermr: {error}") from None
    folder = state_folder() / request.name
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(folder.parent, os.O_RDONLY)
    try:
        # A request that its caller has given up on may still be under way.
        with suppress(OSError):  # NFS locks no folders
            fcntl.flock(lock, fcntl.LOCK_EX)
        return _start(request, folder) if isinstance(request, Start) else _stop(folder)
    finally:
        os.close(lock)


def _start(request: Start, folder: Path) -> Answer:
    """A node that was started before comes back on its folder, unless it still runs."""
    if _stop_mark(folder).exists():
        raise Refused("this node was ended before it had started")
    if (earlier := _recorded_node(folder)) and earlier.is_running():
        return Answer(1, None)
    host, port = parse_address(request.address)
    if not is_loopback(host):
        # Binding the name would not do: many machines resolve their own to a loopback address.
        host = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    portion = share_machine(request.sizes)[request.place]
    config = NodeConfig(
        listen=format_address(host, port),
        advertise=request.address,
        join=request.join,
        data_dir=str(folder / "data"),
        slots=request.slots,
        memory_bytes=portion.memory_bytes,
        gpus=portion.gpus,
        log_file=str(folder / "node.log"),
    )
    try:
        address = advertised_address(config, host, port)
        listener = open_listener(config)
    except Refused as error:
        raise Refused(f"{error} (in a hosts file, that is address=HOST:PORT)") from error
    with listener, ExitStack() as undo:
        if not folder.exists():
            folder.mkdir(mode=0o700)
            undo.callback(_delete, folder)
        with (folder / "node.log").open("ab") as log:
            process = start_node(config, listener, request.token, log)
        undo.callback(process.kill)
        node = BackgroundNode.of(
            process.pid, address, str(folder / "data"), log.name, request.slots, portion
        )
        started = Answer(1, node)
        write_atomically(folder / "node.json", msgspec.json.encode(started), sync=True)
        undo.pop_all()
    return started


def _recorded_node(folder: Path) -> BackgroundNode | None:
    try:
        return msgspec.json.decode((folder / "node.json").read_bytes(), type=Answer).node
    except FileNotFoundError:
        return None


def _stop(folder: Path) -> Answer:
    if (node := _recorded_node(folder)) is None:
        _stop_mark(folder).touch()
        return Answer(1, None)
    with open(node.log, "a+b") as log:
        running, words = node if node.is_running() else None, last_words(log)
    end_nodes([node])
    claims = tuple(map(pack_claim, node.folder.claims()))
    _delete(folder)
    return Answer(1, running, words, claims)


def _stop_mark(folder: Path) -> Path:
    """A file that keeps a request to start, which was overtaken on its way, from being obeyed."""
    return folder.with_suffix(".ended")


def _delete(folder: Path) -> None:
    delete_node(str(folder / "data"), str(folder / "node.log"))
    remove(folder / "node.json")
    remove_if_empty(folder)
