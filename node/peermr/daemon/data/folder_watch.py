"""Notices that a running node's data folder was deleted or damaged, and makes it anew."""

import asyncio
import logging
from collections.abc import Callable

from peermr.daemon.concurrency import Threads
from peermr.daemon.data.data_folder import DataFolder
from peermr.errors import Refused
from peermr_protocol.events import DataLost, Event, ProblemChanged

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1.0


async def watch_folder(folder: DataFolder, disk: Threads, feed: Callable[[Event], None]) -> None:
    """Check the folder each second. A problem stays in `peermr status`, as it may recur."""
    known_problem = None
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        if await disk.run(folder.is_intact):
            continue
        try:
            await disk.run(folder.set_up)
        except Refused as error:
            problem = str(error)
        else:
            feed(DataLost())
            problem = (
                f"its data folder {folder.root} was deleted or damaged while it ran, and has been "
                "made anew; restarting the node clears this message"
            )
        if problem != known_problem:
            log.warning("%s", problem)
            feed(ProblemChanged(known_problem := problem))
