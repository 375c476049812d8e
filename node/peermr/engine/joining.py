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


def joining_step(task: Task[Job]) -> Step:
    """The step by which a map's sort sends all its batches to one part."""
    maps = task.stage.maps
    return Step(
        partitioner=lambda index, parts: index * parts // maps, reducer=lambda index, batches: None
    )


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
