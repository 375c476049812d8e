"""A task of a scan stage. It runs none of the job's code."""

import time

from peermr.engine.failures import failure_of
from peermr.engine.position import Position
from peermr.engine.task import Workspace
from peermr.engine.task_inputs import described_sources
from peermr.formats import registry
from peermr.formats.scans.scanning import NoCopy, scan
from peermr.notes import taking_notes
from peermr.storage.input.sources import open_source
from peermr.storage.store_errors import StoreFull
from peermr_protocol.records.attempts import Failure, Order, Receipt, Tally
from peermr_protocol.records.spec import JobSpec


def run_scan(spec: JobSpec, workspace: Workspace, order: Order) -> Receipt | Failure:
    attempt, staging, started = order.attempt, workspace.staging, time.monotonic()
    ((_, (scanned,)),) = spec.splits_of(spec.stages[attempt.stage], attempt.index)
    source, position = spec.sources[scanned.source], Position(workspace.on_input)
    try:
        staging.check()
        position.enter(source.label)
        with taking_notes() as notes, staging.create_part(attempt.id) as writer:
            with open_source(source, workspace.block_path) as file:
                stored = described_sources(spec).describe(source, file)
                splits = (split for splits in spec.splits for split in splits)
                format = registry.input_format(source.format)
                if isinstance(scan(format, stored, scanned, splits, writer.write), NoCopy):
                    notes.clear()  # a map will count them
            part = writer.finish(0)
        seconds = time.monotonic() - started
        tally = Tally(notes=notes)
        receipt = Receipt(attempt, "", part, tally, Tally(), seconds, time.time(), key=order.key)
        staging.add_receipt(receipt)
    except StoreFull as error:
        advice = f"the job first unpacks {source.label} there, unless you pass -m 1"
        return StoreFull(f"{error} ({advice})").failure(attempt.task)
    except Exception as error:
        return failure_of(error, position, workspace.scratch, attempt.task)
    return receipt
