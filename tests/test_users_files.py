"""Whatever users put in and around the folders that peermr is given, its cleaning leaves alone.

The files have names like peermr's own, and are old enough for every kind of expiry.
"""

import contextlib
import os
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.data.ledger_files import LedgerFiles
from peermr.daemon.data.leftovers import drop_kept_maps
from peermr.daemon.logs import task_logs
from peermr.errors import Refused
from peermr.storage.blocks import BlockStore
from peermr_protocol.records.attempts import Attempt
from tests.storage.helpers import publish
from tests.support.command import WORDCOUNT, Gate, peermr, read_parts, write
from tests.support.nodes import ProcessCluster

JOB, UNIQUE = "202401011200", "0123456789abcdef"
ANYWHERE = ["notes.txt", ".env", "draft.tmp", "0.txt", "claim", "thesis/one.tex", ".git/config"]
IN_A_DATA_FOLDER = [
    *("peermr.lock.old", "kept/thesis/claim", f"kept/{JOB}-{UNIQUE}/maps/a.runs"),
    *("jobs/train/maps/a.runs", f"jobs/{JOB}/code/train.py", f"jobs/{JOB}/scratch/worker.py"),
    *("ledger/members.csv", "ledger/2024/draft.tmp", "ledger/specs/plan", "blocks/abc123"),
    *(f"logs/job-{JOB}/train.1.gpu.node.log", "logs/job-7/train.1.gpu.node.log"),
    *(
        f"{folder}/{name}"
        for folder in ("kept", "jobs", "ledger", "ledger/specs", "blocks", "logs")
        for name in ANYWHERE
    ),
]
# Only a folder that a node has made its own can show that these are not a user's.
IN_A_NEW_FOLDER = ["peermr.lock", "temporary", "ledger/members", f"blocks/{'a' * 64}"]
IN_THE_TEMP_FOLDER = [
    *("peermr-node-worker01/peermr.lock", f"peermr-node-worker01/ledger/specs/{JOB}"),
    *("peermr-node-worker01/temporary", "peermr-client-notes/claim", "peermr-node-1"),
    *(f"peermr-kept-{os.getuid()}/{name}" for name in (*ANYWHERE, f"{JOB}-{UNIQUE}/claim")),
]
IN_THE_STATE_FOLDER = [
    *("cluster-notes/node-7470/jobs/a", "cluster.old.json", "nodes/mine/kept/a"),
    *(f"{folder}/{name}" for folder in ("own", "holders", "sources", "logs") for name in ANYWHERE),
    *(f"own/{number}.txt" for number in range(500)),
    *(f"logs/job-{number:012}/train.1.gpu.node.log" for number in range(150)),
]
BESIDE_AN_OUTPUT = [
    *("out.tmp", "out.before", "out.retired/a", ".peermr/notes.txt", ".peermr/thesis/1.tex"),
    *(f".peermr/out/{name}" for name in (*ANYWHERE, "0.my.backup/a")),
]


class UsersFiles:
    """Plants files, folders and links to a further folder of files, and remembers them all."""

    def __init__(self, elsewhere, chance):
        self._chance, self._elsewhere, self._planted = chance, elsewhere, {}
        for name in ("maps/0123456789ab-1.runs", "map-0.0.0123456789ab-1.00000000.log", "claim"):
            self._plant(elsewhere / name, "file")

    def plant(self, folder, names):
        for name in self._chance.sample(names, len(names)):
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                self._plant(folder / name, self._chance.choice(["file"] * 4 + ["link", "folder"]))

    def _plant(self, path, kind):
        made = [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]
        if not made or any(folder.is_symlink() for folder in path.parents):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "link":
            path.symlink_to(self._elsewhere)
        elif kind == "folder":
            path.mkdir()
        else:
            path.write_text(f"my {self._chance.random()}")
        for each in (*made, made[-1].parent):
            os.utime(each, (1e9, 1e9), follow_symlinks=False)
        self._planted[path] = _content(path)

    def changed(self):
        return [path for path, content in self._planted.items() if _content(path) != content]


def _content(path):
    if path.is_symlink():
        return path.readlink()
    return path.read_bytes() if path.is_file() else path.is_dir()


def as_an_earlier_node_left_it(folder, version=2):
    for name in ("ledger/specs", "ledger/outcomes", "jobs", "blocks", "logs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "peermr.lock").write_text(f"peermr data folder, version {version}\n")


@settings(max_examples=120)
@given(st.data(), st.sampled_from([None, 1, 2, 3]), st.integers(0, 1000))
def test_a_nodes_housekeeping_spares_them_in_any_folder_that_it_takes(data, version, seed):
    names = ANYWHERE + IN_A_DATA_FOLDER + (IN_A_NEW_FOLDER * 5 if version is None else [])
    with tempfile.TemporaryDirectory() as name:
        folder = DataFolder(Path(name, "data"))
        mine = UsersFiles(Path(name, "elsewhere"), random.Random(seed))
        if version is not None:
            as_an_earlier_node_left_it(folder.root, version)
        most = 2 if version is None else 20  # a new folder with more is nearly always refused
        mine.plant(folder.root, data.draw(st.lists(st.sampled_from(names), max_size=most)))
        with contextlib.suppress(Refused), folder.locked():
            blocks, ledger = BlockStore(folder.blocks), LedgerFiles(folder)
            ledger.load(())
            ledger.store_members(("a:1",))
            blocks.evict(0, set(blocks.ids()))
            drop_kept_maps(folder.kept)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(task_logs, "KEPT_JOBS", 1)
                task_logs.append_log(folder.logs, Attempt("a", "0123456789ab", "map"), "by", b"")
        assert mine.changed() == []


def test_a_folder_that_has_taken_the_name_of_a_part_is_not_overwritten(tmp_path):
    publish(tmp_path / "out", "one", b"old")
    [part] = tmp_path.glob("out/part-*")
    part.unlink()
    part.mkdir()
    write(part / "thesis.tex", "mine")
    with pytest.raises(Refused, match=f"also holds {part.name}"):
        publish(tmp_path / "out", "two", b"new", overwrite=True)


def test_the_commands_that_clean_up_spare_them(tmp_path, monkeypatch):
    mine = UsersFiles(tmp_path / "elsewhere", random.Random(1))
    work, temp, state = tmp_path / "work", tmp_path / "temp", tmp_path / "state" / "peermr"
    mine.plant(work, ANYWHERE + BESIDE_AN_OUTPUT)
    mine.plant(temp, ANYWHERE + IN_THE_TEMP_FOLDER)
    mine.plant(state, ANYWHERE + IN_THE_STATE_FOLDER)
    monkeypatch.setenv("TMPDIR", str(temp))
    monkeypatch.setenv("XDG_STATE_HOME", str(state.parent))
    monkeypatch.chdir(work)
    job = write("job.py", WORDCOUNT + "print('a line for the log')")
    run = ("run", job, write("words.txt", "a b a\n"), "-o", "out", "--overwrite")

    peermr(*run)
    mine.plant(work / "out", [".env", ".git/config", ".occupied", "._part-00000"])
    peermr(*run, "--sequential")
    gate = Gate(work)
    peermr("cluster", "up", "-n", 1, "--slots", 1)
    try:
        (cluster_folder,) = {path.parent for path in state.glob("cluster-*/node-*.log")}
        for folder in (cluster_folder, *cluster_folder.glob("node-*/")):
            mine.plant(folder, ANYWHERE + IN_A_DATA_FOLDER)
        stopped = peermr("run", gate.job, *run[2:], "--detach", *gate.flags).stdout.strip()
        peermr("cancel", stopped)
        peermr("clean")
    finally:
        peermr("cluster", "down")

    with ProcessCluster(tmp_path / "cluster") as cluster:
        node = cluster.add(cache_bytes=0)
        as_an_earlier_node_left_it(node.data_dir)
        mine.plant(node.data_dir, ANYWHERE + IN_A_DATA_FOLDER)
        node.start()
        peermr(*run, "--resume", "--cluster", node.address)
        peermr("clean", "--cluster", node.address)
        node.restart()
        cluster.coordinator()
    assert read_parts("out") == [b"a\t2\nb\t1\n"]
    assert mine.changed() == []
