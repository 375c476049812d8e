"""The store of finished work: its stored forms, damage, a full disk, and death at any point."""

import contextlib
import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import peermr
from peermr.client.outputs.resuming import describe_kept
from peermr.daemon.data.leftovers import drop_kept_maps
from peermr.errors import Refused
from peermr.storage.output import staged_parts
from peermr.storage.output.claims import discard_kept_parts
from peermr.storage.output.folder import FolderOutput
from peermr.storage.output.kept import Label
from peermr.storage.output.local_disk import LocalDisk
from peermr.storage.store_errors import explain
from peermr_protocol import wire
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.resuming import with_work, work_of
from peermr_protocol.records.spec import Keeping, StageKeys
from peermr_protocol.records.status import JobStatus
from tests.storage.helpers import Death, Interrupted, claim_output, die, receipt_for, stage
from tests.support.engine import make_spec

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def begin(out, job, mode="incremental", code="code"):
    """Gives the claimed output, and the content of the work that the job may use."""
    store = claim_output(out, job, overwrite=True)
    keeping = Keeping(mode, (StageKeys("maps", "parts"),))
    work = store.kept.take(keeping, Label(code, steps=keeping.stages), store.kept.usable(mode))
    return store, sorted(Path(store.path_of(each.part)).read_bytes() for each in work)


def finish(store, *contents):
    """Stage a task's work for each, and give the success that they add up to."""
    receipts = [
        replace(receipt_for(stage(store, data.decode(), data)), key=f"parts-{data.decode()}")
        for data in contents
    ]
    for receipt in receipts:
        store.add_receipt(receipt)
    parts, keys = (tuple(getattr(each, name) for each in receipts) for name in ("part", "key"))
    return Verdict("succeeded", parts, keys=keys)


def run(out, job, *contents, **options):
    store, _ = begin(out, job, **options)
    assert store.conclude(finish(store, *contents)).state == "succeeded"


def kept(out):
    return sorted(path.name for path in out.parent.glob(".peermr/out/*.kept"))


def test_a_stored_index_opens(out):
    shutil.copytree(STORED / "1-kept", out.parent / ".peermr" / "out")
    assert begin(out, "later")[1] == [b"one", b"two"]


@pytest.mark.parametrize("content", [b"", b"\x92\x01\x80", b"\x92\x63\x80", b"\xc1"])
def test_the_work_under_a_damaged_or_newer_index_is_done_again(out, content):
    run(out, "first", b"one")
    (out.parent / ".peermr/out/0.first.kept/index").write_bytes(content)
    store, work = begin(out, "second")
    assert work == []
    store.conclude(finish(store, b"one"))
    assert kept(out) == ["1.second.kept"]


def test_a_changed_name_in_an_index_is_noticed(out):
    run(out, "first", b"one")
    index = out.parent / ".peermr/out/0.first.kept/index"
    index.write_bytes(index.read_bytes().replace(b"parts-one", b"parts-two"))
    assert begin(out, "second")[1] == []


@pytest.mark.parametrize("name", ["0.claim", "0.first.decision"])
def test_a_damaged_record_bars_the_output_only_while_its_job_may_publish(out, name):
    control = out.parent / ".peermr/out"
    run(out, "first", b"one")
    (control / name).write_bytes(b"\xc1")
    assert begin(out, "second")[1] == [b"one"]
    (control / "1.claim").write_bytes(b"\xc1")
    with pytest.raises(Refused, match=r"cannot read .*1\.claim"):
        begin(out, "third")
    shutil.rmtree(control / "1.second.staging")
    assert [output for output, _ in discard_kept_parts(str(out))] == [str(out)]


def test_what_release_0_2_has_kept_is_dropped(out):
    control = shutil.copytree(STORED / "2-kept/control", out.parent / ".peermr" / "out")
    assert begin(out, "later", mode="resume")[1] == []
    assert not list(control.glob("*.retired"))
    nodes = shutil.copytree(STORED / "2-kept/nodes", out.parent / "kept")
    nodes.chmod(0o700)
    drop_kept_maps(nodes)
    assert not nodes.exists()


@pytest.mark.parametrize("is_large", [False, True])
def test_a_published_part_that_was_edited_is_not_taken(out, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("peermr.storage.output.kept.READ_BACK_BYTES", 0)
    run(out, "first", b"one", b"two")
    part, before = out / "part-00000", (out / "part-00000").stat()
    while part.stat().st_ctime_ns == before.st_ctime_ns:
        part.write_bytes(b"eno")
        os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    read, checksum_of = [], staged_parts.checksum_of
    monkeypatch.setattr(staged_parts, "checksum_of", lambda f: read.append(f) or checksum_of(f))
    assert begin(out, "second")[1] == [b"two"]
    assert len(read) == (1 if is_large else 2)


@pytest.mark.parametrize(("code", "left"), [("code", [b"one", b"two"]), ("other", [b"two"])])
def test_a_long_run_without_a_flag_ends_the_work_of_other_code(out, monkeypatch, code, left):
    monkeypatch.setattr("peermr.storage.output.kept.KEEP_AFTER_SECONDS", 0.0)
    finish(begin(out, "first", mode="unasked")[0], b"one")
    finish(begin(out, "afresh", mode="unasked", code=code)[0], b"two")
    assert begin(out, "resuming", mode="resume", code="mended")[1] == left


def test_work_that_would_not_fit_in_a_message_is_left_out(out, monkeypatch):
    monkeypatch.setattr("peermr_protocol.records.resuming.MAX_BYTES_WITH_WORK", 4000)
    store, _ = begin(out, "first")
    work = [receipt_for(stage(store, f"part{number}", b"")) for number in range(50)]
    spec = make_spec(peermr.Job(mapper=divmod), [], maps=1)
    keeping = Keeping("resume", (StageKeys("maps", "parts"),) * len(spec.stages))
    spec = with_work(replace(spec, keeping=keeping), work)
    assert 3500 < len(wire.pack(spec)) < 4020
    assert work_of(spec)[0] == work[0]


def test_who_may_use_which_work(out):
    run(out, "first", b"one")
    run(out, "plain", b"two", mode="unasked")
    assert begin(out, "resuming", mode="resume")[1] == []
    store, work = begin(out, "changed", code="other")
    assert work == []
    finish(store, b"three")
    assert begin(out, "mixing", mode="resume")[1] == [b"three"]
    # That run has mixed the work of two versions, so it is no clean run's of either.
    assert begin(out, "last")[1] == [b"one"]


def test_a_success_leaves_no_history(out):
    run(out, "first", b"one", b"two")
    finish(begin(out, "stopped")[0], b"three")
    store, work = begin(out, "last")
    assert work == [b"one", b"three", b"two"]
    store.conclude(replace(finish(store, b"four"), keys=("parts-two", "parts-four")))
    assert kept(out) == ["2.last.kept"]
    assert begin(out, "later")[1] == [b"four", b"two"]


def test_clean_leaves_a_running_job_alone(out):
    run(out, "first", b"one")
    store, _ = begin(out, "second")
    assert list(discard_kept_parts(str(out))) == []
    store.conclude(Verdict("cancelled"))
    assert [output for output, _ in discard_kept_parts(str(out))] == [str(out)]
    assert kept(out) == [] and (out / "part-00000").read_bytes() == b"one"


def test_a_job_succeeds_though_its_work_finds_no_room(out):
    class Full(LocalDisk):
        def create(self, path, data):
            if path.endswith("/index"):
                raise OSError(errno.ENOSPC, "No space left on device")
            super().create(path, data)

    store, _ = begin(out, "first")
    assert FolderOutput(Full(), store.claim).conclude(finish(store, b"one")).state == "succeeded"
    assert kept(out) == []


def test_death_at_any_point_of_a_jobs_end_loses_no_work(tmp_path):
    for step in itertools.count():
        out = tmp_path / str(step) / "out"
        run(out, "first", b"one")
        store, _ = begin(out, "second")
        verdict = replace(finish(store, b"two"), keys=("parts-one", "parts-two"))
        disk = Interrupted(LocalDisk(), step, die)
        with contextlib.suppress(Death):
            FolderOutput(disk, store.claim).conclude(verdict)
        assert begin(out, "third")[1] == [b"one", b"two"], step
        if not disk.happened:
            break
    assert step > 20


def test_a_job_that_finds_no_room_is_told_of_earlier_work(out):
    run(out, "first", b"one")
    store, _ = begin(out, "second", mode="unasked")
    failure = explain("write", OSError(errno.ENOSPC, "No space left on device")).failure()
    job = JobStatus("second", "", "failed", store.claim, 0.0, failure=failure)
    assert "peermr clean" in describe_kept(job)
    store.kept.drop_up_to(1)
    assert describe_kept(job) == ""
