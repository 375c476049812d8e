"""Code and params that are large enough to travel as blocks."""

import os

import peermr
from peermr_protocol import timing
from tests.support.nodes import ProcessCluster, kill_at_once, wait_until

JOB = """
import os, time, peermr

def mapper(key, value):
    params = peermr.task().params
    while not os.path.exists(params["go"]):
        time.sleep(0.02)
    yield params["weight"][-8:].hex(), os.environ["SECRET"]
"""


def test_a_detached_job_outlives_its_client_and_all_but_one_restarted_node(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    weight = os.urandom(20 * timing.BULK_BYTES)
    options = {"params": {"weight": weight, "go": str(tmp_path / "go")}, "env": {"SECRET": "s"}}
    with ProcessCluster(tmp_path) as nodes:
        *_, last = nodes.start(2)
        with peermr.connect(nodes.addresses) as client:
            out = tmp_path / "out"
            id = client.run(tmp_path / "job.py", range=1, output=out, detach=True, **options).id
        assert (last.data_dir / "ledger" / "specs" / id).stat().st_size < timing.BULK_BYTES
        kill_at_once(nodes.nodes)
        (tmp_path / "go").touch()
        last.start()
        nodes.coordinator()
        with peermr.connect(last.address) as client:
            assert list(client.job(id).wait()) == [(weight[-8:].hex(), "s")]


def test_code_leaves_the_nodes_with_its_job_and_a_param_with_its_client(tmp_path):
    (tmp_path / "job.py").write_text(JOB + "#" * 4 * timing.BULK_BYTES)
    weight, go = os.urandom(2 * timing.BULK_BYTES), tmp_path / "go"
    options = {"params": {"weight": weight, "go": str(go)}, "env": {"SECRET": "s"}}
    with ProcessCluster(tmp_path) as nodes, peermr.connect(nodes.start(2)[0].address) as client:
        out = tmp_path / "out"
        job = client.run(tmp_path / "job.py", range=1, output=out, detach=True, **options)
        found = tmp_path.glob("node-*/data/blocks/*")
        blocks = [path for path in found if path.stat().st_size > len(weight)]
        code = [path for path in blocks if path.stat().st_size > 2 * len(weight)]
        assert 0 < len(code) < len(blocks)
        go.touch()
        job.wait()
        wait_until(lambda: not any(path.exists() for path in code), "the code to go", 10)
        client.close()
        wait_until(lambda: not any(path.exists() for path in blocks), "the param to go", 10)
