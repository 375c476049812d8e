"""Claiming, running and publishing a job that has no coordinator: a sequential one, or Spark's."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from peermr.client.planning import PlannedJob
from peermr.errors import NodeError, Refused
from peermr.storage.input.pins import UNPROVEN_COPY, with_checksum
from peermr.storage.outages import brief_patience, patiently
from peermr.storage.output.claims import open_output
from peermr.storage.output.holders import LocalHolders
from peermr.storage.store_errors import ClaimGone, OutcomeUnknown, PartDamaged, StoreUnavailable
from peermr.storage.urls import is_url
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.outcomes import ended_status, initial_status
from peermr_protocol.records.resuming import with_work
from peermr_protocol.records.spec import Claim, JobSpec
from peermr_protocol.records.status import JobStatus

# These engines keep no map output, so a damaged part costs a run of the whole job.
_MAX_RUNS = 3


def run_plan(plan: PlannedJob, work: Callable[[JobSpec], Verdict]) -> JobStatus:
    """Claim the output, do the work, and publish or discard what it staged."""
    try:
        spec = patiently(lambda: plan.claim(owned=True))
    except StoreUnavailable as error:
        LocalHolders().give_up(plan.draft.id)
        raise Refused(str(error)) from error
    try:
        verdict = _work_and_conclude(spec, work)
    except OutcomeUnknown:
        raise
    except BaseException:
        cancel_claim(spec.claim)
        raise
    return ended_status(initial_status(spec), verdict, time.time())


def _work_and_conclude(spec: JobSpec, work: Callable[[JobSpec], Verdict]) -> Verdict:
    for _ in range(_MAX_RUNS):
        verdict = work(spec)
        if verdict.failure is None:
            try:
                return _conclude(spec.claim, verdict)
            except PartDamaged as error:
                verdict = Verdict("failed", failure=error.failure())
        elif UNPROVEN_COPY in verdict.failure.message:
            # Only now is it worth reading all the input, to tell a copy from another file.
            try:
                sources = [s if is_url(s.path) else with_checksum(s) for s in spec.sources]
            except NodeError:
                break
            spec = replace(spec, sources=tuple(sources))
        elif verdict.failure.blame == "store":  # the task has used up the patience
            with brief_patience():
                return _conclude(spec.claim, verdict)
        elif verdict.failure.blame != "part":
            break
        if verdict.failure and verdict.failure.blame == "part":  # perhaps one that was kept
            spec = with_work(spec, ())
    return _conclude(spec.claim, verdict)


def _conclude(claim: Claim, verdict: Verdict) -> Verdict:
    try:
        return patiently(lambda: open_output(claim).conclude(verdict))
    except PartDamaged:
        raise
    except ClaimGone as error:
        return Verdict("failed", failure=error.failure())
    except NodeError as error:
        LocalHolders().give_up(claim.job)
        if verdict.state == "succeeded":
            raise OutcomeUnknown(claim.job, str(error)) from error
        return verdict  # only this process could have proposed a success


def cancel_claim(claim: Claim) -> Verdict:
    """End a job that nothing runs any more, and so free its output. An earlier verdict stands."""
    with brief_patience():
        return _conclude(claim, Verdict("cancelled"))
