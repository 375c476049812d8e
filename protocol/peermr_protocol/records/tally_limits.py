"""When tallies fail a job: they have outgrown a cap, or leave a question unsettled.

The caps are there because tallies travel in messages, which have a limit.
"""

from peermr_protocol.records.attempts import Failure, Question, Tally
from peermr_protocol.records.spec import JobSpec

MAX_JOB_COUNTERS = 10_000
MAX_EXTRA_FILES = 200_000
MAX_SKIPPED_BYTES = 192 << 20
_SKIP_OVERHEAD_BYTES = 40  # a packed record's field names and offset


class TallyLimits:
    """Checks a sum of tallies as it grows, at a cost that follows what is added."""

    def __init__(self, spec: JobSpec) -> None:
        self._allowed_skips = spec.skip_bad_records
        self._names: set[str] = set()
        self._skipped_bytes = 0
        self._extra_files = 0
        self.skips = 0

    def add(self, tally: Tally) -> Failure | None:
        """Returns the job's failure if this tally takes it past a limit."""
        for record in tally.skipped:
            self.skips += 1
            self._skipped_bytes += _SKIP_OVERHEAD_BYTES + len(
                (record.path + record.error).encode(errors="replace")
            )
            if self.skips > self._allowed_skips:
                why = f"one more bad record than --skip-bad-records {self._allowed_skips} allows"
            elif self._skipped_bytes > MAX_SKIPPED_BYTES:
                why = (
                    f"the list of the {self.skips:,} skipped records has passed its limit of "
                    f"{MAX_SKIPPED_BYTES >> 20} MiB; let the mapper leave such records out itself"
                )
            else:
                continue
            cause = f"{record.error} ({why})"
            return Failure("input", cause, path=record.path, offset=record.offset)
        self._extra_files += tally.extra_files
        if self._extra_files > MAX_EXTRA_FILES:
            cause = (
                f"a job may write {MAX_EXTRA_FILES:,} files beside its tasks' first parts; "
                "use fewer folders, fewer tasks or a larger --max-part-size"
            )
            return Failure("input", cause)
        self._names.update(tally.counters)
        if len(self._names) > MAX_JOB_COUNTERS:
            cause = f"a job may use {MAX_JOB_COUNTERS:,} counters; yield pairs to count more"
            return Failure("input", cause)
        return None


def unsettled(tally: Tally) -> dict[str, Question]:
    """The questions that have no answer, or several."""
    return {name: each for name, each in tally.questions.items() if len(each.answers) != 1}


def failure_of_questions(tally: Tally) -> Failure | None:
    """The job's failure, if the sum over all tasks that were asked leaves a question unsettled."""
    for question in unsettled(tally).values():
        answers = f" ({' against '.join(question.answers)})" if question.answers else ""
        return Failure("input", question.error + answers)
    return None


def failure_after_stage(spec: JobSpec, tally: Tally) -> Failure | None:
    """The job's failure, if any, given the sum over all stages that have passed."""
    return TallyLimits(spec).add(tally) or failure_of_questions(tally)
