"""A dataset's first items."""

from typing import Any

from peermr.client.options import RunOptions
from peermr.dataset.actions import Action, collect
from peermr.dataset.graph import DatasetNode
from peermr.job.operations.chain import Take
from peermr.job.operations.origins import Origin


def take(node: DatasetNode, count: int, origin: Origin, options: RunOptions) -> Action[list[Any]]:
    return (yield from collect(node.then(Take(origin=origin, count=count)), options))[:count]
