"""Whether anybody still stands behind a claim that has no decision.

If nobody does, the next job for that output may cancel it. Being wrong costs a job, and never a
result, since the decision file settles any race. Three things can show it: the claim's owner has
died, the cluster has ended the job, or a note in the user's state folder says so.
"""

from collections.abc import Mapping
from typing import Protocol

from peermr.storage import state_folder
from peermr.storage.owners import has_died, owner_is_dead, this_process
from peermr_protocol.records.spec import Claim

_GIVEN_UP = "given up"


class Holders(Protocol):
    def begin_submitting(self, job: str) -> None:
        """Note that the job depends on this process, until a cluster has accepted it."""

    def end_submitting(self, job: str) -> None: ...

    def give_up(self, job: str) -> None:
        """This process will do no more for the job, and could not say so in the store."""

    def is_given_up(self, claim: Claim) -> bool:
        """Whether the claim's client has said that it gives up, or its owner has died."""

    def died_submitting(self, claim: Claim) -> bool: ...


def is_abandoned(holders: Holders, states: Mapping[str, str], claim: Claim) -> bool:
    """Whether the next job may cancel the claim. `states` are those of the cluster's jobs."""
    if holders.is_given_up(claim):
        return True
    if claim.job in states:
        return states[claim.job] != "running"
    return holders.died_submitting(claim)


class LocalHolders:
    def begin_submitting(self, job: str) -> None:
        state_folder.note_holder(job, this_process())

    def end_submitting(self, job: str) -> None:
        state_folder.forget_holder(job)

    def give_up(self, job: str) -> None:
        state_folder.note_holder(job, _GIVEN_UP)

    def is_given_up(self, claim: Claim) -> bool:
        return owner_is_dead(claim) or state_folder.recall_holder(claim.job) == _GIVEN_UP

    def died_submitting(self, claim: Claim) -> bool:
        process = state_folder.recall_holder(claim.job)
        return process not in (None, _GIVEN_UP) and has_died(process, claim.host)
