"""One compressed file on real nodes, whose maps read a scan's copy."""

import gzip

from tests.support.gated import GatedCluster, GatedJob


def test_a_gz_fills_the_slots_and_outlives_the_coordinator_and_damage_to_its_copy(tmp_path):
    with GatedCluster(tmp_path) as cluster, GatedJob(tmp_path, cluster) as job:
        cluster.start(3)
        job.input.write_bytes(gzip.compress(job.input.read_bytes()))
        job.hold("map")
        job.submit(9, 2)
        assert len({each.node for each in job.await_arrivals("map", 3)}) == 3
        (copy,) = (tmp_path / ".peermr").rglob("*.part")
        data = bytearray(copy.read_bytes())
        data[100] ^= 1
        copy.write_bytes(data)
        cluster.coordinator().kill()
        job.release()
        status = job.finish()
    assert (status.maps.total, status.tally.input_records) == (9, 600)
    assert status.tally.input_bytes == job.input.stat().st_size
