"""With a rule of the first release put back, some seed must show the harm that it did."""

from peermr.storage.output import holders
from peermr.storage.output.commit import OutputStore
from peermr.storage.store_errors import ClaimGone, StoreUnavailable
from peermr_protocol.scheduler.job_run import JobRun
from tests.simulator.stores.faults import StoreFaults
from tests.simulator.story import expect_failure


def draw_only(monkeypatch, fault):
    """Of the stores' faults, so that it takes fewer seeds."""
    monkeypatch.setattr(StoreFaults, "_KINDS", (fault,) * 3)


def test_if_nodes_cannot_end_a_job_without_its_claim_it_runs_for_ever(monkeypatch):
    monkeypatch.setattr(JobRun, "_end_if_claim_is_gone", lambda *arguments: None)
    draw_only(monkeypatch, StoreFaults._remove_claims)
    expect_failure("jobs that do not end")


def test_if_silence_passes_for_an_absent_claim_a_job_has_two_outcomes(monkeypatch):
    check_claim = OutputStore.check_claim

    def take_silence_for_absence(store):
        try:
            check_claim(store)
        except StoreUnavailable as error:
            raise ClaimGone(str(error)) from error

    monkeypatch.setattr(OutputStore, "check_claim", take_silence_for_absence)
    # The referee would object to the needless failure first, and this is about the false one.
    monkeypatch.setattr("tests.simulator.referee.Referee._may_fail", lambda *arguments: True)
    draw_only(monkeypatch, StoreFaults._silence)
    expect_failure("two outcomes", first=554)


def test_if_only_a_dead_owner_frees_a_name_an_unsubmitted_job_blocks_it(monkeypatch):
    def is_owner_dead(notes, states, claim):
        return claim.owner and notes.is_given_up(claim)

    monkeypatch.setattr(holders, "is_abandoned", is_owner_dead)
    expect_failure("is blocked")
