"""Death, and a long pause, before each disk operation of claiming and publishing."""

import contextlib
import itertools
import os
import shutil

import pytest

from peermr.errors import NodeError, Refused
from peermr.storage.output.folder import FolderOutput
from peermr.storage.output.local_disk import LocalDisk
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.spec import Claim
from tests.storage.helpers import Death, Interrupted, claim_output, die, publish, success

OLD_OUTPUTS = ["absent", "present", "vanished"]


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def ready_to_publish(out, old):
    if old != "absent":
        publish(out, "old", b"old")
        (out / ".notes").write_text("mine")
    store = claim_output(out, overwrite=True)
    if old == "vanished":
        shutil.rmtree(out)
    return store, success(store, b"one", b"two")


def contents(out):
    assert not out.exists() or (out / "_SUCCESS").exists()
    return [path.read_bytes() for path in sorted(out.glob("part-*"))]


def leftovers(out):
    names = os.listdir(out.parent / ".peermr" / out.name)
    return [name for name in names if not name.endswith((".claim", ".decision"))]


def conclude_until_death(store, verdict, step):
    disk = Interrupted(LocalDisk(), step, die)
    with contextlib.suppress(Death):
        FolderOutput(disk, store.claim).conclude(verdict)
    return disk.happened


@pytest.mark.parametrize("old", OLD_OUTPUTS)
def test_another_node_completes_what_a_dead_one_began(tmp_path, old):
    for step in itertools.count():
        out = tmp_path / f"out{step}"
        store, verdict = ready_to_publish(out, old)
        if not conclude_until_death(store, verdict, step):
            break
        assert contents(out) in ([], [b"old"], [b"one", b"two"])
        assert store.conclude(verdict) == verdict
        assert contents(out) == [b"one", b"two"]
        assert (out / ".notes").exists() == (old == "present")
        assert leftovers(out) == []
    assert step > 15


@pytest.mark.parametrize("old", OLD_OUTPUTS)
def test_a_paused_publisher_harms_no_rival_however_far_that_got(tmp_path, old):
    for pause in itertools.count():
        out = tmp_path / f"out{pause}"
        store, verdict = ready_to_publish(out, old)

        def publish_but_do_not_retire(store=store, verdict=verdict):
            rival = FolderOutput(LocalDisk(), store.claim)
            rival._retire = die
            with contextlib.suppress(Death):
                rival.conclude(verdict)

        disk = Interrupted(LocalDisk(), pause, publish_but_do_not_retire)
        assert FolderOutput(disk, store.claim).conclude(verdict) == verdict
        assert contents(out) == [b"one", b"two"]
        assert (out / ".notes").exists() == (old == "present")
        if not disk.happened:
            break


@pytest.mark.parametrize("old", OLD_OUTPUTS)
def test_a_publisher_that_wakes_after_the_next_job_changes_nothing(tmp_path, old):
    for pause in itertools.count():
        out = tmp_path / f"out{pause}"
        store, verdict = ready_to_publish(out, old)
        disk = Interrupted(
            LocalDisk(), pause, lambda out=out: publish(out, "next", b"next", overwrite=True)
        )
        decided = FolderOutput(disk, store.claim).conclude(verdict)
        if not disk.happened:
            break
        assert decided == store.survey().decision
        assert decided in (verdict, Verdict("cancelled"))
        assert contents(out) == [b"next"]
        assert (out / ".notes").exists() == (old == "present")
        assert leftovers(out) == []


def decide_only(store, verdict):
    dying = FolderOutput(LocalDisk(), store.claim)
    dying._publish = lambda *arguments: die()
    with pytest.raises(Death):
        dying.conclude(verdict)


def test_the_next_claimant_publishes_a_decided_job_and_then_finds_its_output(tmp_path):
    out = tmp_path / "out"
    decide_only(*ready_to_publish(out, "absent"))
    with pytest.raises(Refused, match="exists"):
        claim_output(out, "next")
    assert contents(out) == [b"one", b"two"]


@pytest.mark.parametrize("old", OLD_OUTPUTS)
def test_a_stranger_that_appears_after_the_decision_holds_publishing_up(tmp_path, old):
    out = tmp_path / "out"
    store, verdict = ready_to_publish(out, old)
    decide_only(store, verdict)
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    (out / "thesis").touch()
    with pytest.raises(NodeError, match="moved away"):
        store.conclude(verdict)
    out.rename(tmp_path / "saved")
    assert os.listdir(tmp_path / "saved") == ["thesis"]
    assert store.conclude(verdict) == verdict
    assert contents(out) == [b"one", b"two"]


def test_files_added_while_the_job_ran_outlast_the_old_output(tmp_path):
    out = tmp_path / "out"
    store, verdict = ready_to_publish(out, "present")
    (out / "plots").mkdir()
    (out / "plots" / "a.png").write_text("carried over")
    (out / "part-00001").write_text("in the way")
    store.conclude(verdict)
    assert contents(out) == [b"one", b"two"]
    assert (out / "plots" / "a.png").read_text() == "carried over"
    assert (tmp_path / "out.before-job" / "part-00001").read_text() == "in the way"
    assert leftovers(out) == []


def acquire(disk, out):
    draft = Claim("slow", str(out), 0, "host")
    return FolderOutput(disk, draft).acquire(overwrite=False, is_abandoned=lambda claim: False)


def test_a_claimant_that_dies_leaves_nothing_for_long(tmp_path):
    for step in itertools.count():
        out = tmp_path / f"out{step}"
        disk = Interrupted(LocalDisk(), step, die)
        with contextlib.suppress(Death):
            acquire(disk, out)
        publish(out, "next", b"next", overwrite=True)
        assert leftovers(out) == []
        if not disk.happened:
            break


def test_a_paused_claimant_notices_the_job_that_overtook_it(tmp_path):
    for pause in itertools.count():
        out = tmp_path / f"out{pause}"
        disk = Interrupted(
            LocalDisk(), pause, lambda out=out: publish(out, "quick", b"quick", overwrite=True)
        )
        with contextlib.suppress(Refused):
            claim = acquire(disk, out)
            if not disk.happened:
                break
            assert FolderOutput(LocalDisk(), claim).survey().decision == Verdict("cancelled")
        assert contents(out) == [b"quick"]
