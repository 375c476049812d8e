"""What a node and its worker say to each other: packed records, each after its length.

The node sends the job's `JobSpec` once, and then one `WorkerOrder` at a time. The worker answers
each with a result, and may first send any number of `Borrow`, each answered by the block or None.
"""

import struct

from peermr.formats.runs import Region
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure, MapOutput, Order, Receipt
from peermr_protocol.records.spec import Id, Record

LENGTH = struct.Struct("<Q")


class WorkerOrder(Record, frozen=True):
    order: Order
    regions: tuple[Region, ...] = ()
    # The pool fills these in. They are the same for all of a worker's tasks.
    slot: int = 0
    environment: dict[str, str] = {}  # noqa: RUF012


class Borrow(Record, frozen=True, tag=True):
    block: Id


TaskResult = MapOutput | Receipt | Failure
FromWorker = TaskResult | Borrow


def frame(record: object) -> bytes:
    data = wire.pack(record)
    return LENGTH.pack(len(data)) + data


def scratch_name(worker: int) -> str:
    return f"worker.{worker}"  # with a dot, which no attempt's id has
