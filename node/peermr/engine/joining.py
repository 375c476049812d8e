"""Joining the pairs of several maps into one part, in a step that has no reducer.

A small input is cut into many maps, to fill the slots, but should give few parts. So each map sends
its pairs through the shuffle, in batches under its own index as their key, and a reduce task writes
those of neighbouring maps with the ordinary writer. A header, a compressed stream and any framing
are then those of one part, in every format and on every store.

A step whose maps emit to many folders takes this way at any size, so that a folder has few parts.
"""

from peermr.engine.sort import Batcher, Collector, Merge
from peermr.engine.task import Task
from peermr.job.definition import Job, Step
from peermr_protocol.records.attempts import Tally

# A part is a range of the maps' indexes.
JOINING_STEP = Step(reducer=lambda index, batches: None, total_order=True)


def first_maps_of_parts(maps: int, parts: int) -> list[int]:
    """Of all parts but the first."""
    return [-(-part * maps // parts) for part in range(1, parts)]


def map_in_batches(task: Task[Job], sorter: Collector) -> Tally:
    output = Batcher(lambda keys, values: sorter.feed([(task.attempt.index, (keys, values))]))
    tally = task.map(output)
    output.flush()
    return tally


def join_batches(merge: Merge, output: Collector) -> Tally:
    for _, batches in merge.batches():
        for keys, values in batches:
            output.feed(zip(keys, values, strict=True))
    return Tally()
