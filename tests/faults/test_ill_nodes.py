"""One node cannot do its part, and the job goes on without it."""

import os
import subprocess

import pytest

from tests.support.command import write


def test_a_node_that_lacks_a_package_is_benched_and_named(cluster, job, tmp_path):
    (lacking,) = cluster.start()
    (tmp_path / "packages").mkdir()
    write(tmp_path / "packages" / "rare_package.py", "")
    cluster.start(python_path=[tmp_path / "packages"])
    job.at("map", "import rare_package")
    job.submit(4, 2)
    benched = job.finish().benched
    assert list(benched) == [lacking.address]
    assert "rare_package" in benched[lacking.address]


def test_a_node_with_a_full_disk_is_benched_and_serves_the_next_job(cluster, job, tmp_path):
    disk = tmp_path / "small"
    disk.mkdir()
    script = 'mount -n -t tmpfs -o size=256k tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, disk]
    if os.geteuid() != 0 or subprocess.run([*prefix, "true"]).returncode != 0:
        pytest.skip("mounting a small disk needs root")
    (full,) = cluster.start(prefix=prefix, data_dir=str(disk / "data"))
    full.data_dir = disk / "data"
    cluster.start()
    job.input.write_text("".join(f"{os.urandom(500).hex()}\n" for _ in range(2000)))
    job.submit(4, 2)
    benched = job.finish().benched
    assert list(benched) == [full.address]
    assert "No space left" in benched[full.address]

    job.input.write_text("a b\n" * 4)
    job.submit(4, 2, overwrite=True)
    assert job.wait().benched == {}


def test_a_corrupt_region_is_made_again(cluster, job):
    cluster.start(2)
    job.hold("fetch", "map")
    job.submit(4, 2, task_timeout=600)  # with which each map has a file of its own
    job.await_arrivals("map", 2)
    job.release("map")
    job.await_status(lambda status: status.maps.done == 4)
    for node in cluster.nodes:
        with min(node.data_dir.glob("jobs/*/maps/*.runs")).open("r+b") as runs:
            damaged = bytes([runs.read(100)[-1] ^ 1])
            runs.seek(99)
            runs.write(damaged)
    job.release()
    job.finish()
    assert len(job.repeated("map")) == 2
