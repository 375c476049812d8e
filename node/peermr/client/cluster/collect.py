"""Ending jobs in the store when their nodes cannot: this client's own, and others' orphans."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from peermr.client.cluster.surroundings import Surroundings
from peermr.errors import BlockUnavailable, NodeError, Refused
from peermr.storage.output.commit import OutputStore
from peermr.storage.store_errors import ClaimGone, StoreError, StoreUnavailable
from peermr_protocol.records.agreement import files_of
from peermr_protocol.records.attempts import Failure, Verdict
from peermr_protocol.records.messages import Collected
from peermr_protocol.records.spec import Claim
from peermr_protocol.records.status import JobStatus

CANCELLED = Verdict("cancelled")


def failure(message: str) -> Verdict:
    return Verdict("failed", failure=Failure("input", message))


def wrong_host(claim: Claim, purpose: str) -> Refused:
    return Refused(
        f"job {claim.job} needs the machine that submitted it to {purpose}: "
        f"run `peermr wait {claim.job}` on {claim.host}"
    )


async def collect(around: Surroundings, claim: Claim, offer: Verdict) -> Verdict:
    """Carry out an offer, and return what was decided.

    BlockUnavailable if a part has been lost; the coordinator then has it made again. Refused if
    this is the wrong machine. NodeError if the output cannot be written, which leaves the job
    waiting for another try.
    """
    store = around.open_output(claim)
    try:
        survey = await around.use_store(partial(store.survey, decision_only=True))
    except StoreUnavailable:
        raise
    except NodeError:
        if claim.host != around.host:
            raise wrong_host(claim, "publish its output" if offer.parts else "end it") from None
    else:
        if offer.parts and survey.decision is None:
            offer = await _download(around, store, offer)
        if offer.work and survey.decision is None:
            with suppress(BlockUnavailable, NodeError):  # such work is done again
                await _download_work(around, store, offer)
    return await conclude(around, claim, offer)


async def _download(around: Surroundings, store: OutputStore, offer: Verdict) -> Verdict:
    try:
        return await around.download(store, offer)
    except StoreUnavailable:
        raise
    except StoreError as error:
        return Verdict("failed", failure=error.failure())
    except NodeError as error:
        try:
            await around.use_store(store.check)
        except StoreUnavailable:
            raise
        except NodeError:
            # Staging is gone: another client has ended the job, or `conclude` will say why not.
            return offer
        raise error


async def _download_work(around: Surroundings, store: OutputStore, offer: Verdict) -> None:
    """Stage the work to keep. Receipts go first: without parts, they still name blocks."""

    def stage_receipts() -> bool:
        with store.failing("keep the work for"):
            is_wanted = store.kept.is_wanted(offer)
        for receipt in offer.work if is_wanted else ():
            store.add_receipt(receipt)
        return is_wanted

    if await around.use_store(stage_receipts):
        staged = {part.name for part in offer.parts}
        parts = tuple(part for part in files_of(offer.work) if part.name not in staged)
        await around.download(store, Verdict("succeeded", parts))


async def conclude(around: Surroundings, claim: Claim, verdict: Verdict) -> Verdict:
    """The stored decision. If the claim is gone there will never be one, and no output either."""
    try:
        return await around.use_store(partial(around.open_output(claim).conclude, verdict))
    except ClaimGone as error:
        # What the nodes met on their way out says less than the cause itself.
        is_explained = verdict.failure and verdict.failure.blame in ("node", "claim")
        if verdict.state == "succeeded" or is_explained:
            return Verdict("failed", failure=error.failure())
        return verdict


async def end_orphans(around: Surroundings, own: Claim, jobs: Iterable[JobStatus]) -> None:
    """Tell the cluster of running jobs that are over, which nodes without the disk cannot see.

    These are the jobs that held this output before, and those whose client has died or given up.
    """
    for job in jobs:
        if job.state != "running":
            continue
        is_superseded = (job.claim.host, job.claim.output) == (own.host, own.output)
        with suppress(NodeError):  # another job's trouble must not stop this one
            if is_superseded or around.holders.is_given_up(job.claim):
                verdict = await conclude(around, job.claim, CANCELLED)
                await around.line.ask(Collected(job.id, verdict))
            elif job.claim.output == own.output:
                # On another host, the same path may be another place, where the job goes on.
                store = around.open_output(job.claim)
                survey = await around.use_store(partial(store.survey, decision_only=True))
                if survey.decision is not None:
                    await around.line.ask(Collected(job.id, survey.decision))
