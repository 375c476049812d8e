"""`python -m peermr.daemon CONFIG`: a node without the command line's imports. CONFIG is JSON."""

import logging
import os
import sys

import msgspec

from peermr.daemon.config import NodeConfig
from peermr.daemon.main import run_node
from peermr.errors import Refused
from peermr.interpreter import is_like_a_worker


def main() -> int:
    try:
        if len(sys.argv) != 2:
            raise Refused("give one argument: the node's settings as JSON")
        try:
            config = msgspec.json.decode(sys.argv[1], type=NodeConfig)
        except msgspec.DecodeError as error:
            raise Refused(f"the node's settings are wrong: {error}") from error
        run_node(config, may_fork=is_like_a_worker())
    except Refused as error:
        print(f"peermr: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    status = main()
    logging.shutdown()
    os._exit(status)  # its owner waits for this, and taking the modules apart takes a while
