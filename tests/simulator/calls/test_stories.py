from collections import Counter

import pytest

from peermr_protocol.calls.caller import Caller
from peermr_protocol.calls.host import BatchHost
from peermr_protocol.calls.router import CallRouter
from peermr_protocol.records.calls import Lost
from tests.simulator.calls.story import CallStory
from tests.simulator.story import expect_failure, run_seed

SEEDS = 25


def test_the_invariants_hold_and_every_call_ends():
    states = Counter()
    for seed in range(SEEDS):
        states.update(call.state for call in run_seed(seed, story=CallStory).calls.values())
    assert {"done", "cancelled", "abandoned", "unfit", "failed"} <= states.keys()


def _forget_that_they_may_have_run(self, flight, lost, on_lost=Caller._on_lost):
    on_lost(self, flight, Lost(flight.id, may_have_run=False))


def _report_no_batch(self, link, attach=BatchHost.attach):
    attach(self, link)
    return ()


@pytest.mark.parametrize(
    ("owner", "rule", "broken", "symptom"),
    [
        (Caller, "_on_lost", _forget_that_they_may_have_run, "could now be cancelled"),
        (BatchHost, "attach", _report_no_batch, "exceeds its slots"),
        (CallRouter, "_resume", lambda self, id, route: None, "still waiting for the calls"),
    ],
)
def test_the_stories_notice_a_broken_rule(monkeypatch, owner, rule, broken, symptom):
    monkeypatch.setattr(owner, rule, broken)
    expect_failure(symptom, seeds=100, story=CallStory)
