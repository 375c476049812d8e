"""Running a map-only job's tasks on chosen workers, each of which loads the job for itself."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from peermr.engine.lifetimes.lasting import as_a_new_worker
from peermr.engine.runner import TaskRunner, Workspace
from peermr.formats.records import read_records
from peermr.job.travel.job_file import load_job_file
from peermr.job.travel.packing import pack_job_file
from peermr_protocol.records.attempts import Attempt, Order, Receipt
from peermr_protocol.records.lineage import Basis, advance
from tests.support.engine import make_spec, make_staging, write_input


class Parts(list):
    """Each task's pairs. It also has the job's `notes`."""


def run_on_workers(job, packed, inputs, workers, **settings):
    """Each worker is the tasks that it runs, in order, and a folder on its import path or None.

    A task that runs twice must give the same bytes.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        sources = [write_input(folder / f"in-{i}", data) for i, data in enumerate(inputs)]
        spec, staging = make_spec(job, sources, packed=packed, **settings), make_staging(folder)
        receipts = {}
        for number, (tasks, library) in enumerate(workers):
            scratch = folder / f"worker-{number}"
            scratch.mkdir()
            before = set(sys.modules)
            runner = TaskRunner(spec, Workspace(folder / "code", scratch, staging))
            with pytest.MonkeyPatch.context() as patch, closing(runner), as_a_new_worker():
                patch.setattr(sys, "path", [*filter(None, [library and str(library)]), *sys.path])
                for turn, index in enumerate(tasks):
                    attempt = Attempt(f"a{number}-{turn}", spec.id, "map", 0, index, number)
                    receipt = runner.run_map(Order(attempt), scratch / "unused")
                    assert isinstance(receipt, Receipt), repr(receipt)
                    assert receipts.setdefault(index, receipt).part.sha256 == receipt.part.sha256
            if library:
                _forget(before, library)
        verdict = advance(spec, Basis(), [receipts[i] for i in sorted(receipts)]).verdict()
        parts = Parts()
        parts.notes = verdict.tally.notes
        for part in verdict.parts:
            with staging.open_part(part) as file:
                batches = read_records(file, part.name)
                parts.append([pair for batch in batches for pair in zip(*batch, strict=True)])
        return parts


def packed_file(path, *libraries):
    """As by a client that has these folders on its import path, and that then ends."""
    before = set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*map(str, libraries), *sys.path])
        job = load_job_file(path, {})
    _forget(before, Path(path).parents[1])
    return job, pack_job_file(path, job)


def _forget(before, folder):
    places = {
        name: repr(getattr(sys.modules[name], "__path__", sys.modules[name]))
        for name in set(sys.modules) - before
    }
    for name, place in places.items():
        if str(folder) in place:
            del sys.modules[name]
