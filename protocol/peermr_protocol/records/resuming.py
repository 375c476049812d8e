"""Which of an earlier job's work a resuming job may use, and how that work is marked.

A job's claim has two keys for each stage: one for its map outputs, and one for its parts. Each is a
hash over the input, the parameters and all partitioning up to there, and not over the code, which
the user vouches for. Work is reused only where both jobs have the same key. It then takes the new
job's id and is handled like any other: digests and bases still decide what may be combined.
"""

from typing import TypeVar

from msgspec.structs import replace

from peermr_protocol.records.attempts import MapOutput, Receipt, Tally
from peermr_protocol.records.spec import Claim, JobSpec, Note

# Kinds of note. The first three count tasks, and name their steps.
REUSED_MAPS = "reused_maps"
REUSED_REDUCES = "reused_reduces"
REUSED_WITH_OLDER_CODE = "reused_with_older_code"
NOTHING_REUSED = "nothing_reused"  # every resuming job has it, until it ends with reused work

Finished = TypeVar("Finished", MapOutput, Receipt)


def continues(claim: Claim, earlier: Claim) -> bool:
    """Whether every job for this output since the earlier one has resumed."""
    new, old = claim.resumable, earlier.resumable
    return new is not None and old is not None and new.origin == old.origin


def is_reused(tally: Tally) -> bool:
    return REUSED_MAPS in tally.notes or REUSED_REDUCES in tally.notes


def reuse(work: Finished, earlier: Claim, spec: JobSpec) -> Finished | None:
    """The earlier job's work as this job's own, or None if this job must do it again."""
    new, old, attempt = spec.claim.resumable, earlier.resumable, work.attempt
    if new is None or old is None or not continues(spec.claim, earlier):
        return None
    place = 2 * attempt.stage + isinstance(work, Receipt)
    if place >= min(len(new.keys), len(old.keys)) or new.keys[place] != old.keys[place]:
        return None
    if isinstance(work, Receipt) and work.extras and new.keys != old.keys:
        return None  # these are files of the output, which may now be of another format
    stage = spec.stages[attempt.stage]

    def marked(tally: Tally, kind: str, tasks: int) -> Tally:
        notes = {**tally.notes, kind: Note(tasks, (f"step {stage.step + 1}",))}
        if old.code != new.code:
            notes[REUSED_WITH_OLDER_CODE] = notes[kind]
        return replace(tally, notes=notes)

    tally = work.tally
    if attempt.kind == "map" and stage.kind != "scan":
        tally = marked(tally, REUSED_MAPS, 1)
    elif stage.users_reducers:
        tally = marked(tally, REUSED_REDUCES, 1)
    if isinstance(work, Receipt) and (attempt.kind, attempt.index) == ("reduce", 0):
        work = replace(work, map_tally=marked(work.map_tally, REUSED_MAPS, stage.maps))
    if isinstance(work, MapOutput):
        then = (
            replace(each, attempt=attempt, tally=marked(each.tally, REUSED_MAPS, 1))
            for each in work.then
            for attempt in [replace(each.attempt, job=spec.id)]
        )
        work = replace(work, then=tuple(then))
    attempt = replace(attempt, job=spec.id)
    return replace(work, attempt=attempt, tally=tally, finished_at=spec.submitted_at)
