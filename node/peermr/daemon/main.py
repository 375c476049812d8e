"""Starts a node. What can be refused is refused before anything heavy is imported."""

import gc
import logging
import signal
import socket
import sys
from pathlib import Path

from msgspec.structs import replace

from peermr.daemon.addresses import parse_addresses
from peermr.daemon.config import NodeConfig
from peermr.daemon.data_folder import DataFolder, remove
from peermr.daemon.fork_control import start_fork_server
from peermr.daemon.listener import advertised_address, open_listener
from peermr.daemon.token import load_token

_LOG_FILE_BYTES = 8 << 20


def run_node(config: NodeConfig) -> None:
    """Be a node until SIGTERM or SIGINT. Raises Refused for a busy port or data folder."""
    token = load_token()
    config = replace(config, join=tuple(parse_addresses(",".join(config.join))))
    with open_listener(config) as listener:
        host, port = listener.getsockname()[:2]
        address = advertised_address(config, host, port)
        folder = DataFolder(Path(config.data_dir or _default_data_dir(port)).absolute())
        with folder.locked():
            _start_log(config)
            # These wait until the loop can handle them.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
            fork_server = start_fork_server(folder.root)

            # Only now, so that the two processes import at the same time.
            gc.disable()
            import uvloop

            from peermr.daemon.lifetime import live

            gc.freeze()
            gc.enable()
            abandoned = uvloop.run(live(config, token, listener, address, folder, fork_server))
            if abandoned:
                remove(folder.root)


def _default_data_dir(port: int) -> Path:
    import platformdirs

    # With the host's name, because machines often share their home folders.
    return platformdirs.user_state_path("peermr") / "nodes" / f"{socket.gethostname()}-{port}"


class _OperatorFormat(logging.Formatter):
    """Job names and peers' words get into messages, and must not steer a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def _start_log(config: NodeConfig) -> None:
    handler: logging.Handler = logging.StreamHandler(sys.stderr)
    if config.log_file is not None:
        from logging.handlers import RotatingFileHandler

        handler = RotatingFileHandler(config.log_file, maxBytes=_LOG_FILE_BYTES, backupCount=1)
    layout = "%(asctime)s.%(msecs)03d %(levelname)-7s %(message)s"
    handler.setFormatter(_OperatorFormat(layout, "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Ours alone: at debug level, other libraries log credentials.
    logging.getLogger("peermr").setLevel(config.log_level.upper())
