"""A job that any release left unfinished ends right on a node of this one.

In stored/N-running, a node with a data folder of version N was killed in the last reducer of a job
of two steps. It has step 1's parts, step 2's map outputs, and one of step 2's two parts. Only paths
and the host's name were edited. From version 2 on, the job has a module, a side file and a param.
In version 3, the map outputs are those of one range, and step 1's parts were not synced.

In 2-running-parquet and 2-running-keys, it was killed in the second of two last maps. The first had
staged a part that does not agree with the second's: a draft of ints, and values with no keys.
"""

import json
import shutil
import sys
from pathlib import Path

import msgpack
import pyarrow.parquet as pq
import pytest

from tests.support.command import finish, read_parts
from tests.support.nodes import ProcessCluster

STORED = Path(__file__).parents[1] / "stored"
BYTECODE = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="pickled by Python 3.11")


def move_into(folder, sample, spec_path, claim_path):
    """As plain data, so that both records keep just the fields that they were written with."""
    version, spec = msgpack.unpackb(spec_path.read_bytes())
    text = Path(shutil.copy(sample / "in.txt", folder))
    pin = f"{text.stat().st_mtime_ns}-{text.stat().st_ino}"
    spec["sources"][0] |= {"path": str(text), "version": pin}
    spec["claim"]["output"] = str(folder / "out")
    spec_path.write_bytes(msgpack.packb((version, spec)))
    claim_path.write_bytes(msgpack.packb((version, spec["claim"])))


def run_to_its_end(name, tmp_path):
    sample = STORED / name
    control = shutil.copytree(sample / "control", tmp_path / ".peermr" / "out")
    with ProcessCluster(tmp_path / "cluster") as cluster:
        node = cluster.add()
        shutil.copytree(sample / "node", node.data_dir)
        (node.data_dir / "layout").rename(node.data_dir / "peermr.lock")
        [spec_path] = (node.data_dir / "ledger" / "specs").iterdir()
        move_into(tmp_path, sample, spec_path, control / "0.claim")
        node.start()
        finish(cluster.launch("wait", spec_path.name))
    assert sorted(path.suffix for path in control.iterdir()) == [".claim", ".decision"]


@pytest.mark.parametrize(
    "name",
    ["1-running", "2-running", pytest.param("2-running-functions", marks=BYTECODE), "3-running"],
)
def test_a_job_in_a_stored_ledger_ends_right(tmp_path, name):
    run_to_its_end(name, tmp_path)
    assert [path.read_text() for path in sorted(tmp_path.glob("out/part-*"))] == [
        "seen 1 times\t2\n",
        "seen 2 times\t2\nseen 3 times\t1\nseen 4 times\t1\n",
    ]
    assert json.loads((tmp_path / "out" / "_SUCCESS").read_text())["counters"] == {"lines": 6}


def test_a_stored_draft_is_finished_beside_a_new_parquet_part(tmp_path):
    run_to_its_end("2-running-parquet", tmp_path)  # its finished tasks raise if they run again
    first, second = map(pq.read_table, sorted(tmp_path.glob("out/part-*")))
    assert first.schema == second.schema
    assert str(first["n"].type) == "double"
    assert first.to_pydict() == {"word": ["a", "b"], "n": [4, 2]}
    assert second.to_pydict() == {"word": ["c", "d", "e"], "n": [0.5, 1, 0.5]}


def test_a_stored_part_without_keys_is_written_again(tmp_path):
    run_to_its_end("2-running-keys", tmp_path)
    assert read_parts(tmp_path / "out") == [b"null\ta b a\nnull\tc d\n", b"10\tb a d\n16\te a\n"]
