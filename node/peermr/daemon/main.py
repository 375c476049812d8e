"""Starts a node. What can be refused is refused before anything heavy is imported."""

import gc
import mimetypes
import os
import signal
import time
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from peermr.daemon import allocator
from peermr.daemon.config import NodeConfig
from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.forked import Forked, redirect
from peermr.daemon.listener import advertised_address, open_listener
from peermr.daemon.logs.node_log import start_log
from peermr.daemon.machine_limits import allow_open_files, default_memory, default_slots, find_gpus
from peermr.daemon.workers.fork_control import ServerProcess, fork_fork_server, start_fork_server
from peermr.net.addresses import parse_addresses
from peermr.net.token import load_token
from peermr.storage.owners import end_with_parent, first_host_name
from peermr.storage.state_folder import state_folder


def run_node(
    config: NodeConfig, fork_server: ServerProcess | None = None, *, may_fork: bool = False
) -> None:
    """Be a node until SIGTERM or SIGINT. Raises Refused for a busy port or data folder.

    A `fork_server` that is given was started for this node's data folder, to save time. With
    `may_fork`, this process is fit to be copied into workers, and it forks its fork server.
    """
    idle_before = _idle_clock()
    token = load_token()
    slots = default_slots() if config.slots is None else config.slots
    allow_open_files(slots)
    config = replace(config, slots=slots, join=tuple(parse_addresses(",".join(config.join))))
    if config.memory_bytes is None:
        config = replace(config, memory_bytes=default_memory())
    if config.gpus is None:
        config = replace(config, gpus=find_gpus())
    with open_listener(config) as listener:
        host, port = listener.getsockname()[:2]
        address = advertised_address(config, host, port)
        root = Path(config.data_dir or _default_data_dir(port)).absolute()
        folder = DataFolder(root, is_temporary=config.lifeline_fd is not None)
        with folder.locked(), ExitStack() as forks:
            if may_fork:
                fork_server = _fork_for_users_code(config, folder.root, forks)
            # Before any thread starts. The signals then wait until the loop can handle them.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
            allocator.share_one_heap()
            start_log(config)
            if config.lifeline_fd is not None and config.owner_pid is not None:
                end_with_parent(config.lifeline_fd, config.owner_pid)
            fork_server = fork_server or start_fork_server(folder.root)

            mimetypes.knownfiles.clear()  # aiohttp would read them all, for files that it serves
            import_the_rest()  # only now, so that the two processes import at the same time
            import uvloop

            from peermr.daemon.serving import serve

            delay = _idle_clock() - idle_before
            life = serve(config, token, listener, address, folder, fork_server, delay)
            abandoned = uvloop.run(life)
            if abandoned:
                remove(folder.root)


def _fork_for_users_code(config: NodeConfig, data_dir: Path, forks: ExitStack) -> ServerProcess:
    gc.disable()
    server = fork_fork_server(data_dir)  # first, as it loads much that the helper needs too
    if (helper_fd := config.helper_fd) is not None:

        def help_the_owner() -> None:
            redirect(helper_fd, helper_fd, 2)
            os.close(helper_fd)
            from peermr.engine.warm.helper import helper_main

            helper_main()

        forks.callback(Forked(help_the_owner, [helper_fd]).poll)  # its owner ends it
        os.close(helper_fd)
    return server


def import_the_rest() -> None:
    """Load all that a node needs. This is most of its start."""
    from peermr.net.quick_import import import_aiohttp

    gc.disable()  # imports make no garbage, and looking for it slows them
    import_aiohttp()
    import uvloop  # noqa: F401

    import peermr.daemon.serving  # noqa: F401

    gc.freeze()  # the collector skips all this from now on, and so forks share its pages
    gc.enable()


def _idle_clock() -> float:
    """A clock that runs while this process has no core, as when many nodes start at once."""
    return time.monotonic() - time.process_time()


def _default_data_dir(port: int) -> Path:
    # With the host's name, because machines often share their home folders.
    return state_folder() / "nodes" / f"{first_host_name(remember=True)}-{port}"
