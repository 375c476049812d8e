import pytest

from peermr_protocol.calls.host import BatchHost
from peermr_protocol.records.calls import HostedBatch
from peermr_protocol.records.spec import ONE_SLOT
from peermr_protocol.room import Room
from tests.simulator.needs.crowding import CrowdingStory
from tests.simulator.story import expect_failure, run_seed


def test_nobody_starves():
    for seed in range(5):
        run_seed(seed, story=CrowdingStory)


def _report_no_needs(self, link, attach=BatchHost.attach):
    return tuple(HostedBatch(batch.id, batch.client) for batch in attach(self, link))


def _largest_first(self, rivals, now):
    return sorted(rivals, key=lambda rival: getattr(rival, "needs", None) in (None, ONE_SLOT))


def _has_slots(self, needs):
    return needs.cpus <= self.free_slots


@pytest.mark.parametrize(
    ("owner", "rule", "broken", "symptom"),
    [
        (Room, "_may_wait", lambda *_: False, "starved"),
        (Room, "_in_order", _largest_first, "memory_bytes=0, gpus=0) starved"),
        (Room, "has", _has_slots, "overfilled"),
        (BatchHost, "attach", _report_no_needs, "overfilled"),
    ],
)
def test_the_stories_notice_a_broken_rule(monkeypatch, owner, rule, broken, symptom):
    monkeypatch.setattr(owner, rule, broken)
    expect_failure(symptom, seeds=60, story=CrowdingStory)
