"""Parts that must agree on something, which no one task can know.

A task writes each part as if the others had found what it has, and says in the part's `Terms` what
that was. The protocol only compares those. Where a part does not stand, it hands all the findings
of the part's group to a task that writes the part again. That is a task of the job's finishing
stage, which reads the part. In a job without such a stage, the part's own task runs again.
"""

from collections.abc import Iterable, Iterator, Sequence

from peermr_protocol.records.attempts import Findings, Part, Receipt
from peermr_protocol.records.spec import JobSpec


def files_of(receipts: Iterable[Receipt]) -> Iterator[Part]:
    return (part for receipt in receipts for part in (receipt.part, *receipt.extras))


def disputes(parts: Iterable[Part]) -> Findings:
    """The findings of each group that has a part which does not stand."""
    terms = dict.fromkeys(part.terms for part in parts if part.terms)
    found: dict[str, dict[bytes, None]] = {}
    for each in terms:
        found.setdefault(each.group, {})[each.found] = None
    return {
        each.group: tuple(found[each.group])
        for each in terms
        if each.stands == "never" or (each.stands == "if_agreed" and len(found[each.group]) > 1)
    }


def tasks_to_repeat(spec: JobSpec, receipts: Sequence[Receipt]) -> list[int]:
    """The tasks of a complete stage that must run again, since their parts disagree."""
    if spec.stages[-1].kind == "finishing" or not (disputed := disputes(files_of(receipts))):
        return []
    return [
        receipt.attempt.index
        for receipt in receipts
        if any(
            part.terms and part.terms.group in disputed and part.terms.stands != "always"
            for part in files_of([receipt])
        )
    ]
