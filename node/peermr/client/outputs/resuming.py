"""The client's side of kept work: taking it for a job, and saying what a stopped job has kept."""

import shlex
from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from peermr.client.outputs.keys import Keys
from peermr.errors import PeermrError
from peermr.storage.outages import brief_patience
from peermr.storage.output.claims import open_output
from peermr.storage.output.commit import OutputStore
from peermr_protocol.records.outcomes import is_users_step
from peermr_protocol.records.resuming import with_work
from peermr_protocol.records.spec import Claim, JobSpec
from peermr_protocol.records.status import JobStatus


def take_over(spec: JobSpec, keys: Keys, output: OutputStore) -> JobSpec:
    """The spec of a job that has its claim, with its keys and the kept work that may fit them."""
    with output.failing("read the work kept for"):
        earlier = output.kept.usable(keys.mode)
    labels = [index.label for index in earlier.values()]
    fitting = {folder: keys.with_same_seeds(index) for folder, index in earlier.items()}
    spec, label = keys.keyed(spec, labels, has_other_seeds=fitting != earlier)
    assert spec.keeping is not None
    stages = zip(spec.stages, spec.keeping.stages, strict=True)
    label = replace(label, steps=tuple(each for stage, each in stages if is_users_step(stage)))
    with output.failing("take the work kept for"):
        return with_work(spec, output.kept.take(spec.keeping, label, fitting))


def describe_kept(job: JobStatus) -> str:
    """How much a job that stopped early has kept, and how to go on. Empty if nothing is kept."""
    clean = f"`peermr clean {shlex.quote(job.claim.output)}`"
    if not job.keeps_work:
        is_full = job.failure is not None and "make room there" in job.failure.message
        is_in_the_way = is_full and _has_earlier_work(job.claim)
        return f"earlier runs have kept work on that disk, which {clean} frees" * is_in_the_way
    tasks = _kept_tasks(job.claim)
    # The store may also hold work for other input. A sequential run does not count its tasks.
    maps = min(tasks["map"], job.maps.done or job.maps.total)
    reduces = min(tasks["reduce"], job.reduces.done or job.reduces.total)
    counts = [
        f"{count:,} of {total:,} {noun}"
        for noun, count, total in (
            ("steps", 0 if job.skipped_records else len(job.finished_steps), job.steps),
            ("maps", maps, job.maps.total),
            ("reduces", reduces, job.reduces.total),
        )
        if count
    ]
    kept = ", ".join(counts) or "some of its work"
    flag = "--incremental" if job.keeping == "incremental" else "--resume"
    again = f"run it again with {flag} to go on from there"
    return f"kept {kept}; {again}, or free the space with {clean}"


def _has_earlier_work(claim: Claim) -> bool:
    with suppress(OSError, PeermrError), brief_patience():
        return bool(open_output(claim).kept.usable("incremental"))
    return False


def _kept_tasks(claim: Claim) -> Counter[str]:
    """By kind, in the user's steps. None where this machine cannot see the store."""
    with suppress(OSError, PeermrError), brief_patience():
        if index := open_output(claim).kept.own():
            keys = {key for step in index.label.steps for key in (step.maps, step.parts)}
            return Counter(r.attempt.kind for r in index.work if r.key.partition("-")[0] in keys)
    return Counter()
