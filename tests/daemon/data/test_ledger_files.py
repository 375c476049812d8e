from pathlib import Path

import pytest

from peermr.daemon.data.data_folder import RECORD_VERSION, DataFolder
from peermr.daemon.data.ledger_files import LedgerFiles
from peermr.errors import Refused
from peermr.formats.runs import RunWriter
from peermr_protocol import wire
from peermr_protocol.events import Saved, StoreUnfinished
from peermr_protocol.records.attempts import Attempt, MapOutput, Part, Receipt, Tally
from peermr_protocol.records.spec import Claim, Code, JobSpec
from peermr_protocol.records.status import JobStatus
from tests.protocol.stages import only_stage


@pytest.fixture
def folder(tmp_path):
    folder = DataFolder(tmp_path / "data")
    with folder.locked():
        yield folder


def spec(job):
    claim = Claim(job, "/out", 0, "host")
    return JobSpec(job, "name", 1.0, Code("file", "job.py", {}), (), ((),), only_stage(1, 1), claim)


def outcome(job):
    return JobStatus(job, "name", "cancelled", spec(job).claim, 1.0, 2.0)


def add_map(folder, job, attempt, *, finished):
    folder.maps(job).mkdir(parents=True, exist_ok=True)
    with Path(folder.map_runs(job, attempt)).open("wb") as file:
        RunWriter(file, 1).finish()
    output = MapOutput(Attempt(attempt, job, "map"), "digest", Tally(), 1.0, 2.0)
    if finished:
        folder.map_record(job, attempt).write_bytes(wire.pack(output, RECORD_VERSION))
    return output


def test_a_restart_finds_what_was_finished_and_removes_the_rest(folder):
    ledger = LedgerFiles(folder)
    part = Part("r", 1, "sum", blocks=("b",))
    receipt = Receipt(Attempt("r", "live", "reduce"), "digest", part, Tally(), Tally(), 1.0, 2.0)
    for job in ("live", "ended", "forgotten"):
        ledger.store_spec(spec(job))
    ledger.store_outcome(outcome("ended"))
    ledger.store_outcome(outcome("forgotten"))
    ledger.forget_outcome("forgotten")
    ledger.store_members(("a:1", "b:2"))
    ledger.store_receipt(receipt)
    output = add_map(folder, "live", "whole", finished=True)
    add_map(folder, "live", "half", finished=False)
    add_map(folder, "live", "torn", finished=True)
    folder.map_record("live", "torn").write_bytes(b"")
    add_map(folder, "ended", "old", finished=True)
    (folder.scratch("live") / "r").mkdir(parents=True)
    (folder.specs / "next.0123456789abcdef.tmp").write_bytes(b"half")

    assert LedgerFiles(folder).load(("b",)) == Saved(
        (spec("live"),), (outcome("ended"),), ("a:1", "b:2"), (output,), (receipt,), ("b",)
    )
    left = {str(path.relative_to(folder.jobs / "live")) for path in folder.jobs.rglob("*")}
    assert left == {".", "maps", "maps/whole.runs", "maps/whole.done", "receipts", "receipts/r"}
    assert [path.name for path in folder.specs.iterdir()] == ["live"]


def test_a_restart_finds_the_attempts_that_the_node_died_under(folder):
    ledger = LedgerFiles(folder)
    ledger.store_spec(spec("live"))
    first, second = Attempt("a", "live", "map"), Attempt("b", "live", "map")
    ledger.store_unfinished(StoreUnfinished("live", (first, second)))
    ledger.store_unfinished(StoreUnfinished("live", (second,)))
    assert LedgerFiles(folder).load(()).unfinished == (second,)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\xc1", "malformed"), (wire.pack(spec("job"), RECORD_VERSION + 1), "version 2")],
    ids=["corrupt", "newer"],
)
def test_an_unreadable_file_is_reported_and_never_lost(folder, caplog, content, cause):
    (folder.specs / "job").write_bytes(content)
    add_map(folder, "job", "a", finished=True)
    ledger = LedgerFiles(folder)
    assert ledger.load(()) == Saved()
    assert f"cannot read {folder.specs / 'job'}" in caplog.text
    assert cause in caplog.text
    assert folder.map_record("job", "a").exists()

    ledger.store_spec(spec("job"))
    assert LedgerFiles(folder).load(()).specs == (spec("job"),)
    assert (folder.specs / "job.unreadable").read_bytes() == content


def test_a_data_folder_is_private_and_has_one_node(folder):
    assert folder.root.stat().st_mode & 0o777 == 0o700
    with pytest.raises(Refused, match="another node is using"), DataFolder(folder.root).locked():
        pass


def test_a_folder_that_is_not_ours_is_refused(tmp_path):
    (tmp_path / "jobs" / "mine").mkdir(parents=True)
    with pytest.raises(Refused, match="not a peermr data folder"), DataFolder(tmp_path).locked():
        pass
    (tmp_path / "peermr.lock").write_text("peermr data folder, version 4\n")
    with pytest.raises(Refused, match="another version"), DataFolder(tmp_path).locked():
        pass
