"""Running a planned job in this process."""

import tempfile
from pathlib import Path

from peermr.client.outcomes import ended_status, initial_status
from peermr.client.planning import Plan
from peermr.engine.sequential import run_sequentially
from peermr.storage.output import open_output
from peermr_protocol.status import JobStatus
from peermr_protocol.tasks import Verdict


def run_here(plan: Plan) -> JobStatus:
    spec = plan.claim(owned=True)
    store = open_output(spec.claim)
    verdict = Verdict("cancelled")  # stands if the run is interrupted
    try:
        with tempfile.TemporaryDirectory(prefix="peermr-", ignore_cleanup_errors=True) as folder:
            verdict = run_sequentially(spec, store, Path(folder))
    finally:
        verdict = store.conclude(verdict)
    return ended_status(initial_status(spec), verdict)
