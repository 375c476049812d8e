"""What each version of a format has stored still opens whole. Never rewrite a file in stored/."""

import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec.structs import replace

from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.data.ledger_files import LedgerFiles
from peermr.engine.sort import Merge, Region, find_regions
from peermr.formats.records import read_records
from peermr.storage.output.claims import open_output
from peermr.storage.state_folder import recall_sources
from peermr_protocol.records.attempts import (
    Attempt,
    Failure,
    MapOutput,
    Part,
    Receipt,
    SkippedRecord,
    Survey,
    Tally,
    Verdict,
)
from peermr_protocol.records.spec import (
    Claim,
    Code,
    JobSpec,
    ReadOptions,
    Source,
    Split,
    Stage,
    StageInput,
)
from peermr_protocol.records.status import AttemptCounts, JobStatus, Progress, Skew
from tests.support.reading import part_paths

STORED = Path(__file__).parent / "stored" / "1"

KEYS, VALUES = ["café", (1, None), date(2000, 1, 2)], [{"a": [1.5]}, Decimal("0.1"), b"\xff"]
CLAIM = Claim("live", "/out", 0, "host", True, "1 2.00 -", ".records")
TALLY = Tally({"n": 1, "x": 0.5}, (SkippedRecord("/in", 3, "bad"),), 4, 5)
PART = Part("a2", 4, "checksum", 3, ("block",))
FAILURE = Failure("raised", "boom", "Traceback", "/in", 3, "'0'", "log", "map-0", 0)
SPLITS = StageInput((0, 1), splits=(0, 1))
SPEC = JobSpec(
    "live",
    "job.py",
    1.0,
    Code("file", "job.py", {"job.py": b"pass"}, ("job.py",), {"big": 0}, "3.11"),
    (Source("/in", 5, "version", "csv", "name", ("block",)),),
    ((Split(0, 0, 5),),),
    (
        Stage(0, 1, 0, (SPLITS,), "sampling"),
        Stage(0, 1, 1, (SPLITS, StageInput((0, 1), 0, whole=True))),
    ),
    CLAIM,
    claim_visible=False,
    read=ReadOptions("cp1252", ";", 1, True, True),
    output_format="records",
    output_compression="gz",
    params={"k": "v"},
    memory_bytes=1 << 20,
    skip_bad_records=2,
    task_timeout_seconds=9.0,
    max_parallel=3,
    backups=False,
)
OUTCOME = JobStatus(
    "ended",
    "job.py",
    "failed",
    CLAIM,
    1.0,
    2.0,
    maps=Progress(2, 1, 1),
    tally=TALLY,
    attempts=AttemptCounts(6, 5, 4, 3, 2, 1),
    skew=Skew("reduce-0", 9, 1),
    benched={"host:1": "full"},
    failure=FAILURE,
)
MAP_OUTPUT = MapOutput(Attempt("a1", "live", "map", 1, 0, 2, "basis"), "d", TALLY, 1.0, 2.0, (7,))
RECEIPT = Receipt(Attempt("a2", "live", "reduce", 1), "digest", PART, TALLY, TALLY, 1.0, 2.0)
VERDICT = Verdict("failed", (PART,), TALLY, FAILURE)


def test_an_output_of_records():
    [part] = part_paths(str(STORED / "output"))
    with open(part, "rb") as file:
        assert list(read_records(file, part)) == [(KEYS, VALUES)]


def test_a_data_folder(tmp_path):
    folder = DataFolder(shutil.copytree(STORED / "node", tmp_path / "node"))
    (folder.root / "layout").rename(folder.root / "peermr.lock")
    with folder.locked():
        saved = LedgerFiles(folder).load(())
    assert (saved.specs, saved.outcomes, saved.members) == ((SPEC,), (OUTCOME,), ("host:1",))
    assert (saved.outputs, saved.receipts) == ((), (RECEIPT,))
    assert list(folder.maps("live").iterdir()) == []  # runs of version 1 are made again


def test_a_map_output_of_version_2_is_kept(tmp_path):
    folder = DataFolder(shutil.copytree(STORED / "node", tmp_path / "node"))
    (folder.root / "layout").rename(folder.root / "peermr.lock")
    runs = shutil.copy(STORED.parent / "2" / "map.runs", folder.map_runs("live", "a1"))
    with folder.locked():
        assert LedgerFiles(folder).load(()).outputs == (MAP_OUTPUT,)
    [place] = find_regions(runs, 0)
    [(keys, values)] = Merge([Region(0, runs, *place)], False, 1 << 20, tmp_path).batches()
    assert dict(zip(keys, values, strict=True)) == dict(zip(KEYS, VALUES, strict=True))


def test_a_claim_with_its_receipt_and_decision(tmp_path):
    control = shutil.copytree(STORED / "control", tmp_path / ".peermr" / "out")
    store = open_output(replace(CLAIM, output=str(tmp_path / "out")))
    assert store.survey() == Survey(VERDICT)
    (control / "0.live.decision").unlink()
    assert store.survey() == Survey(None, (RECEIPT,))


def test_a_claim_in_a_users_own_control_folder(tmp_path):
    shutil.copytree(STORED.parent / "2" / "own-control", tmp_path / ".peermr-5002" / "out")
    store = open_output(replace(CLAIM, output=str(tmp_path / "out"), control=".peermr-5002"))
    assert store.survey() == Survey(None)


@pytest.mark.parametrize(
    ("version", "news"),
    [("1", {}), ("2", {"folder_columns": (("year", 2023),), "may_be": ("parquet",)})],
)
def test_the_sources_that_a_client_may_have_to_send_again(tmp_path, monkeypatch, version, news):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    shutil.copytree(STORED.parent / version / "sources", tmp_path / "peermr" / "sources")
    assert recall_sources("live") == [replace(SPEC.sources[0], **news)]
