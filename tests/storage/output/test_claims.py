import errno
import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from peermr.errors import NodeError, Refused
from peermr.storage.input.sources import list_inputs
from peermr.storage.mounts import Mount
from peermr.storage.output import commit, folder, local_disk
from peermr.storage.output.claims import open_output, sees_claim, shows_output
from peermr.storage.output.local_disk import LocalDisk
from peermr.storage.output.places import final_names
from peermr.storage.store_errors import ClaimGone, PartDamaged
from peermr_protocol.records.attempts import Failure, Part, SkippedRecord, Survey, Tally, Verdict
from tests.storage.helpers import Interrupted, claim_output, publish, receipt_for, stage, success
from tests.support.reading import part_paths

CANCELLED = Verdict("cancelled")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def staging_of(out):
    (staging,) = (out.parent / ".peermr" / out.name).glob("*.staging")
    return staging


def test_the_output_appears_whole_and_describes_itself(tmp_path):
    out = tmp_path / "new" / "folders" / "out"
    store = claim_output(out, suffix=".csv")
    tally = Tally({"n": 3, "odd": float("inf")}, (SkippedRecord("/in/\udcff", 7, "bad"),))
    verdict = Verdict("succeeded", success(store, b"a\n", b"").parts, tally)
    assert not out.exists()

    assert store.conclude(verdict) == verdict

    assert sorted(os.listdir(out)) == ["_SUCCESS", "part-00000.csv", "part-00001.csv"]
    assert part_paths(str(out)) == [f"{out}/part-00000.csv", f"{out}/part-00001.csv"]
    assert json.loads((out / "_SUCCESS").read_bytes()) == {
        "version": 2,
        "job": "job",
        "notes": {},
        "parts": [
            {
                "name": f"part-0000{index}.csv",
                "size": len(data),
                "sha256": hashlib.sha256(data).hexdigest(),
                "records": 1,
            }
            for index, data in enumerate([b"a\n", b""])
        ],
        "counters": {"n": 3, "odd": None},
        "skipped": [{"path": "/in/\udcff", "offset": 7, "error": "bad"}],
    }
    assert sorted(os.listdir(out.parent / ".peermr" / "out")) == ["0.claim", "0.job.decision"]


def test_only_the_first_and_the_last_claims_stay(out, monkeypatch):
    monkeypatch.setattr(commit, "KEPT_CLAIMS", 2)
    stores = [publish(out, f"job{n}", b"%d" % n, overwrite=True) for n in range(5)]
    assert sorted(os.listdir(out.parent / ".peermr" / "out")) == [
        name for n in (0, 3, 4) for name in (f"{n}.claim", f"{n}.job{n}.decision")
    ]
    with pytest.raises(ClaimGone):
        stores[1].conclude(Verdict("succeeded"))
    assert (out / "part-00000").read_bytes() == b"4"


def test_a_client_that_sleeps_while_it_claims_never_gets_a_freed_number(out, monkeypatch):
    def run_others():
        for number in (1, 2, 3):
            publish(out, f"job{number}", b"", overwrite=True)

    monkeypatch.setattr(commit, "KEPT_CLAIMS", 2)
    draft = replace(publish(out, "first", b"").claim, job="late")
    disk = Interrupted(LocalDisk(), 0, run_others, counted=["make_folder"])
    claim = folder.FolderOutput(disk, draft).acquire(overwrite=True, is_abandoned=bool)
    assert (claim.number, staging_of(out).name) == (4, "4.late.staging")


def test_part_names_sort_in_order_however_many(out):
    verdict = Verdict("succeeded", (Part("p", 0, ""),) * 100_001)
    names = list(final_names(claim_output(out).claim, verdict))
    assert (len(names), names) == (100_001, sorted(names))


def test_published_files_follow_the_umask(out):
    before = os.umask(0o027)
    try:
        publish(out, "job", b"a")
    finally:
        os.umask(before)
    assert stat.S_IMODE(out.stat().st_mode) == 0o750
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()} == {0o640}


def test_an_existing_output_is_refused(out):
    publish(out, "first", b"old")
    with pytest.raises(Refused, match="--overwrite"):
        claim_output(out)


def test_overwrite_keeps_the_old_output_until_the_new_one_is_whole(out):
    publish(out, "first", b"old", b"old")
    claim_output(out, "failing", overwrite=True).conclude(
        Verdict("failed", failure=Failure("raised", "oops"))
    )
    store = claim_output(out, "third", overwrite=True)
    verdict = success(store, b"new")
    assert (out / "part-00000").read_bytes() == b"old"
    store.conclude(verdict)
    assert sorted(os.listdir(out)) == ["_SUCCESS", "part-00000"]
    assert (out / "part-00000").read_bytes() == b"new"


@pytest.mark.parametrize(
    "content", [None, {}, {"notes": "x"}, {"_SUCCESS": ""}, {"_SUCCESS": "{}"}]
)
def test_overwrite_refuses_what_peermr_did_not_write(out, content):
    if content is None:
        out.write_text("a file")
    else:
        out.mkdir()
        for name, text in content.items():
            (out / name).write_text(text)
    with pytest.raises(Refused, match="not a peermr output"):
        claim_output(out, overwrite=True)
    assert os.listdir(out.parent) == ["out"]


def test_overwrite_leaves_an_output_that_somebody_has_added_to(out):
    publish(out, "first", b"old")
    (out / ".DS_Store").touch()
    (out / "notes.txt").write_text("precious")
    with pytest.raises(Refused, match=r"also holds notes\.txt"):
        claim_output(out, "second", overwrite=True)
    (out / "notes.txt").unlink()
    publish(out, "third", b"new", overwrite=True)


@pytest.mark.parametrize(
    ("input", "output"),
    [
        ("out/part-00000", "out/part-00000"),
        ("out", "out"),
        ("out", "."),
        ("out", "link"),
        ("link", "out"),
        ("file-link", "out"),
        ("out/outward", "out"),
    ],
)
def test_overwrite_never_eats_the_input(tmp_path, out, input, output):
    publish(out, "first", b"precious")
    (tmp_path / "elsewhere").write_text("x")
    (tmp_path / "link").symlink_to(out)
    (tmp_path / "file-link").symlink_to(out / "part-00000")
    (out / "outward").symlink_to(tmp_path / "elsewhere")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(Refused, match="own input"):
        claim_output(tmp_path / output, overwrite=True, sources=list_inputs(f"{tmp_path}/{input}"))
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("", "empty"),
        ("{tmp}/.peermr/x", "its own files"),
        ("{tmp}/file/out", "Not a directory"),
        ("memory://folder/out", "inputs only"),
    ],
)
def test_unusable_names_are_refused(tmp_path, output, cause):
    (tmp_path / "file").touch()
    with pytest.raises(Refused, match=cause):
        claim_output(output.format(tmp=tmp_path))


def test_a_running_job_holds_its_output_under_every_spelling(tmp_path, out):
    claim_output(out, "first", owned=True)
    (tmp_path / "link").symlink_to(tmp_path)
    for spelling in (out, f"{out}/", tmp_path / "link" / "out", f"file://{out}"):
        with pytest.raises(Refused, match=r"job first.* is writing"):
            claim_output(spelling)


def test_overwrite_cancels_the_holder(out):
    first = claim_output(out, "first")
    late = success(first, b"first")
    publish(out, "second", b"second", overwrite=True)
    assert first.conclude(late) == CANCELLED
    assert (out / "part-00000").read_bytes() == b"second"


def test_a_dead_owner_never_blocks_a_rerun(out):
    code = (
        "import sys; from peermr.storage.output.claims import make_claim\n"
        "make_claim('dead', sys.argv[1], sources=[], overwrite=False, owned=True, part_suffix='')"
    )
    with subprocess.Popen([sys.executable, "-c", code, out]) as owner:
        os.waitid(os.P_PID, owner.pid, os.WEXITED | os.WNOWAIT)  # leaves a zombie
        assert claim_output(out).claim.number == 1


def test_of_simultaneous_claims_one_wins(out):
    def attempt(number):
        try:
            return claim_output(out, f"job{number}")
        except Refused:
            return None

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(attempt, range(8)))
    assert staging_of(out).name == f"0.{winner.claim.job}.staging"


def test_of_simultaneous_verdicts_one_wins(out):
    store = claim_output(out)
    verdicts = [Verdict("succeeded", (stage(store, f"p{n}", b"%d" % n),)) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        (decided,) = set(pool.map(lambda verdict: store.conclude(verdict).parts, verdicts))
    assert (out / "part-00000").read_text() == decided[0].name[1:]


def test_a_machine_that_cannot_see_the_claim_writes_nothing(tmp_path, out):
    claim = claim_output(out).claim
    assert sees_claim(claim)
    shutil.rmtree(tmp_path / ".peermr")
    store = open_output(claim)
    for action in (store.check, store.survey, lambda: store.conclude(CANCELLED)):
        with pytest.raises(NodeError, match="cannot see the claim"):
            action()
    with pytest.raises(NodeError):
        store.create_part("p")
    assert os.listdir(tmp_path) == []

    claim_output(out, "look-alike")
    assert not sees_claim(claim)


def test_an_attempt_that_resumes_after_its_backup_won_changes_nothing(out):
    store = claim_output(out)
    with store.create_part("slow") as slow:
        slow.write(b"slow")
        store.conclude(success(store, b"backup"))
        with pytest.raises(NodeError):
            slow.finish(1)
    with pytest.raises(NodeError, match=r"staging .* is gone"):
        store.check()
    assert sorted(os.listdir(out)) == ["_SUCCESS", "part-00000"]
    assert (out / "part-00000").read_bytes() == b"backup"


def test_an_unfinished_part_is_removed_and_the_cause_passes_unchanged(out):
    store = claim_output(out)
    with pytest.raises(PermissionError), store.create_part("p") as writer:
        writer.write(b"half")
        raise PermissionError
    assert os.listdir(staging_of(out)) == []


def test_a_full_disk_is_the_nodes_fault(out, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = claim_output(out)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(NodeError, match="No space left"):
        stage(store, "p", b"data")
    with pytest.raises(NodeError, match="No space left"):
        store.conclude(CANCELLED)
    assert os.listdir(staging_of(out)) == []
    assert store.survey().decision is None


def test_a_survey_reads_the_parts_that_were_not_synced(out):
    store, receipts = claim_output(out), []
    for name in "ab":
        with store.create_part(name) as writer:
            writer.write(b"pairs")
            receipts.append(receipt_for(writer.finish(1, is_interim=True)))
        store.add_receipt(receipts[-1])
    (staging_of(out) / "b.part").write_bytes(bytes(5))  # as a power cut may leave it
    assert store.survey() == Survey(None, (receipts[0],))


def test_a_survey_gives_sound_receipts_oldest_first_and_then_the_decision(out):
    store = claim_output(out)
    receipts = [receipt_for(stage(store, name, b"x"), at) for at, name in enumerate("cabde")]
    for receipt in reversed(receipts):
        store.add_receipt(receipt)
    os.truncate(staging_of(out) / "d.receipt", 10)
    os.unlink(staging_of(out) / "e.part")
    assert store.survey() == Survey(None, tuple(receipts[:3]))
    with store.open_part(receipts[0].part) as file:
        assert file.read() == b"x"
    with pytest.raises(PartDamaged, match="missing"), store.open_part(receipts[4].part):
        pytest.fail("a missing part was opened")

    store.conclude(CANCELLED)
    assert store.survey() == Survey(CANCELLED)


def zero(path):
    """Keeps the size, and even the modification time."""
    before = path.stat()
    with open(path, "r+b") as file:
        file.write(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 1), zero])
def test_a_damaged_part_is_named_and_nothing_is_decided_until_it_is_made_again(out, damage):
    store = claim_output(out)
    verdict = success(store, b"one", b"two")
    receipts = [receipt_for(part) for part in verdict.parts]
    for receipt in receipts:
        store.add_receipt(receipt)
    damage(staging_of(out) / "p1.part")
    with pytest.raises(PartDamaged, match="missing or damaged") as caught:
        store.conclude(verdict)
    assert caught.value.failure().parts == ("p1",)
    assert not out.exists()
    assert store.survey() == Survey(None, (receipts[0],))
    store.conclude(Verdict("succeeded", (verdict.parts[0], stage(store, "again", b"two"))))
    assert (out / "part-00001").read_bytes() == b"two"


def test_a_large_part_is_read_back_only_if_its_stamp_has_changed(out, monkeypatch):
    monkeypatch.setattr(folder, "READ_BACK_BYTES", 0)
    read, real_open = [], LocalDisk.open
    monkeypatch.setattr(LocalDisk, "open", lambda *a: read.append(a[1]) or real_open(*a))
    store = claim_output(out)
    verdict = success(store, b"one", b"two", b"six")
    touched, changed = staging_of(out) / "p1.part", staging_of(out) / "p2.part"
    changed.write_bytes(b"ten")
    for path in (touched, changed):
        os.utime(path, (0, 0))
    with pytest.raises(PartDamaged) as caught:
        store.conclude(verdict)
    assert caught.value.parts == ("p2",)
    assert read == [str(touched), str(changed)]


def test_a_job_whose_staging_was_deleted_fails(out):
    store = claim_output(out)
    verdict = success(store, b"one")
    shutil.rmtree(staging_of(out))
    assert "is gone" in store.conclude(verdict).failure.message
    assert not out.exists()


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_stranger_at_the_output_is_left_alone(out, overwrite):
    if overwrite:
        publish(out, "first", b"old")
    store = claim_output(out, overwrite=overwrite)
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    (out / "thesis").write_text("years of work")
    assert "something else has appeared" in store.conclude(success(store, b"new")).failure.message
    assert os.listdir(out) == ["thesis"]


def test_a_moved_project_folder_claims_in_its_new_place(tmp_path):
    first = claim_output(tmp_path / "a" / "out", "first")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    publish(tmp_path / "b" / "out", "second", b"x", overwrite=True)
    assert first.survey().decision is None


def test_a_claim_of_another_version_is_named(out):
    claim = claim_output(out).claim
    (staging_of(out).parent / "0.claim").write_bytes(msgspec.msgpack.encode([99, {}]))
    assert not sees_claim(claim)
    with pytest.raises(Refused, match=r"0\.claim: version 99"):
        claim_output(out, "next")


def test_only_a_whole_output_has_parts(out):
    with pytest.raises(Refused, match="_SUCCESS"):
        part_paths(str(out))
    out.mkdir()
    (out / "_SUCCESS").write_text('{"version": 1, "job": "j", "parts": [{"name": "../x"}]}')
    with pytest.raises(Refused, match="_SUCCESS"):
        part_paths(str(out))


def test_a_disk_without_hard_links_is_refused_with_the_way_out(out, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(Refused, match=rf"{out.parent}.* has no hard links.*another disk"):
        claim_output(out)
    assert os.listdir(out.parent / ".peermr" / "out") == []


def test_only_a_machine_that_surely_shares_the_folder_says_that_a_claim_is_gone(out, monkeypatch):
    claim = claim_output(out).claim
    shutil.rmtree(out.parent / ".peermr")
    with pytest.raises(ClaimGone):
        open_output(claim).check()
    from_afar = open_output(msgspec.structs.replace(claim, host="elsewhere"))
    monkeypatch.setattr(local_disk, "mount_of", lambda path: Mount("ext4", "/dev/sda1"))
    with pytest.raises(NodeError) as caught:
        from_afar.check()
    assert not isinstance(caught.value, ClaimGone)
    monkeypatch.setattr(local_disk, "mount_of", lambda path: Mount("nfs4", "store:/data"))
    with pytest.raises(ClaimGone):
        from_afar.check()


def test_an_output_is_seen_through_a_cache_of_absent_names(out, monkeypatch):
    """As on NFS and FUSE, the cache is passed over only by a call that would create the name."""
    claim = publish(out, "job", b"data").claim
    cached, lstat, link = {str(out)}, os.lstat, os.link

    def lstat_through_the_cache(path):
        if any(f"{path}/".startswith(f"{name}/") for name in cached):
            raise FileNotFoundError(path)
        return lstat(path)

    monkeypatch.setattr(os, "lstat", lstat_through_the_cache)
    monkeypatch.setattr(os, "link", lambda source, path: cached.discard(path) or link(source, path))
    assert not os.path.lexists(out)
    assert shows_output(claim)
    assert os.path.lexists(out)


def test_a_client_waits_for_an_output_that_it_does_not_see_yet_but_not_for_a_deleted_one(out):
    publish(out, "old", b"old")
    store = claim_output(out, overwrite=True)
    assert not shows_output(store.claim)
    store.conclude(success(store, b"new"))
    shutil.rmtree(out)
    assert shows_output(store.claim)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o700), (0o002, 0o770)], ids=oct)
def test_only_those_who_may_write_to_staging_can_read_it(out, umask, mode):
    before = os.umask(umask)
    try:
        claim_output(out)
    finally:
        os.umask(before)
    (staging,) = out.parent.rglob("*.staging")
    assert stat.S_IMODE(staging.stat().st_mode) == mode
