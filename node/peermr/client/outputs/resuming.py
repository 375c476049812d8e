"""The client's side of kept work: taking it for a job, and saying what a stopped job has kept."""

import shlex

from peermr.client.outputs.keys import Keys
from peermr.storage.output.commit import OutputStore
from peermr_protocol.records.resuming import with_work
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus


def take_over(spec: JobSpec, keys: Keys, output: OutputStore) -> JobSpec:
    """The spec of a job that has its claim, with its keys and the kept work that may fit them."""
    with output.failing("read the work kept for"):
        earlier = output.kept.usable(keys.mode)
    labels = [index.label for index in earlier.values()]
    spec, label = keys.keyed(spec, labels)
    assert spec.keeping is not None
    with output.failing("take the work kept for"):
        return with_work(spec, output.kept.take(spec.keeping, label, earlier))


def describe_kept(job: JobStatus) -> str:
    """How much a job that stopped early has kept, and how to go on. Empty if it kept nothing."""
    if not job.keeps_work:
        return ""
    keeps_all_maps = job.keeping != "unasked" or not job.shuffle.total
    counts = [
        f"{done:,} of {total:,} {noun}"
        for noun, done, total in (
            ("steps", len(job.finished_steps), job.steps),
            (
                "maps" if keeps_all_maps else "maps (but not the quick ones)",
                job.maps.done,
                job.maps.total,
            ),
            ("reduces", job.reduces.done, job.reduces.total),
        )
        if done
    ]
    # A client that has lost all its nodes knows only what they told it last.
    kept = ", ".join(counts) or "whatever it had finished"
    flag = "--incremental" if job.keeping == "incremental" else "--resume"
    return (
        f"kept {kept}; run it again with {flag} to go on from there, or free the "
        f"space with `peermr clean {shlex.quote(job.claim.output)}`"
    )
