"""Joining the pairs of several maps into one part, in a step that has no reducer.

A small input is cut into many maps, to fill the slots, but should give few parts. So each map sends
its pairs through the shuffle, in batches under its own index as their key, and a reduce task writes
those of neighbouring maps with the ordinary writer. A header, a compressed stream and any framing
are then those of one part, in every format and on every store. Tables travel as Arrow streams,
and so do the rows of a format that would make tables of them.

A step whose maps emit to many folders takes this way at any size, so that a folder has few parts.
"""

from typing import Any

from peermr.core.sorting import decode_pairs
from peermr.engine.part_writing import table_maker
from peermr.engine.sort import Batcher, Collector, Merge
from peermr.engine.task import Task
from peermr.formats.records import TABLE_ROWS, encoded
from peermr.job.definition import Job, Step
from peermr_protocol.records.attempts import Tally

_PIECE_BYTES = 512 << 10  # a merge holds one of every map
# A part is a range of the maps' indexes.
JOINING_STEP = Step(reducer=lambda index, batches: None, total_order=True)


def first_maps_of_parts(maps: int, parts: int) -> list[int]:
    """Of all parts but the first."""
    return [-(-part * maps // parts) for part in range(1, parts)]


def map_in_batches(task: Task[Job], sorter: Collector) -> Tally:
    def send_table(batch: Any) -> None:
        from peermr.formats.arrow.batches import in_slices, pack

        for few in in_slices(batch, _PIECE_BYTES, TABLE_ROWS) if len(batch) else [batch]:
            sorter.feed([(task.attempt.index, pack(few))])

    def send_pairs(keys: list[Any], values: list[Any]) -> None:
        if make_table and (batch := make_table(keys, values)) is not None:
            send_table(batch)
        else:
            sorter.feed([(task.attempt.index, encoded(keys, values))])

    make_table = table_maker(task)
    output = Batcher(send_pairs)
    output.write_table = send_table
    tally = task.map(output)
    output.flush()
    return tally


def join_batches(merge: Merge, output: Collector) -> Tally:
    for _, batches in merge.batches():
        for batch in batches:
            if type(batch) is bytes:
                from peermr.formats.arrow.batches import unpack

                output.feed_table(unpack(batch))
            elif output.write_encoded:
                output.write_encoded(*batch)
            else:
                output.feed(zip(*decode_pairs(batch[0]), strict=True))
    return Tally()
