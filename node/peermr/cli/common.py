"""What several commands share: flags, the choice of cluster, and an interruptible event loop."""

import os
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from peermr.daemon.config import DEFAULT_LISTEN
from peermr.errors import ClusterUnreachable, LostTouch, Refused
from peermr.launch.background import live_cluster
from peermr.net.addresses import parse_addresses
from peermr_protocol.records.spec import MAX_GPUS

T = TypeVar("T")

FAILED = 1
REFUSED = 2
INTERRUPTED = 130

CLUSTER_VARIABLE = "PEERMR_CLUSTER"

cluster_flag = click.option(
    "--cluster",
    metavar="ADDR,...",
    help=f"Any live node. Default: ${CLUSTER_VARIABLE}, else the cluster of `cluster up`, "
    f"else {DEFAULT_LISTEN}.",
)
json_flag = click.option("--json", is_flag=True, help="Print JSON on stdout.")


def named_addresses(flag: str | None) -> list[str]:
    """The addresses in --cluster, or else in the environment. Empty if neither has any."""
    if flag is None:
        return parse_addresses(os.environ.get(CLUSTER_VARIABLE, ""))
    if addresses := parse_addresses(flag):
        return addresses
    raise Refused("--cluster needs an address, such as host:7470")


@contextmanager
def chosen_cluster(flag: str | None) -> Iterator[list[str]]:
    """The addresses for a command that needs a running cluster."""
    if addresses := named_addresses(flag):
        yield addresses
    elif background := live_cluster():
        yield background.addresses
    else:
        try:
            yield [DEFAULT_LISTEN]
        except LostTouch:
            raise
        except ClusterUnreachable as error:
            advice = "name one with --cluster, or start one with `peermr cluster up`"
            raise ClusterUnreachable(f"{error}\n{advice}") from error


def run_interruptibly(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a loop. SIGINT and SIGTERM cancel the coroutine, and raise once it has cleaned up."""
    import asyncio

    numbers = (signal.SIGINT, signal.SIGTERM)

    async def guarded() -> T:
        task = asyncio.ensure_future(coroutine)
        for number in numbers:
            # A second signal must not cut short the clean-up, which has a time limit of its own.
            task.get_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        return await task

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)


def size_flags(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """`--memory` and `--gpus`, for a command that starts nodes."""
    memory = click.option(
        "--memory", metavar="SIZE", help=f"What a node offers for TASK_MEMORY. {default}"
    )
    gpus = click.option(
        "--gpus",
        metavar="N",
        type=click.IntRange(0, MAX_GPUS),
        help=f"What a node offers for GPUS. {default}",
    )
    return lambda command: memory(gpus(command))
