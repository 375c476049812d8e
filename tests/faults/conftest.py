import pytest

from tests.faults.rig import GatedCluster, Job


@pytest.fixture
def cluster(tmp_path):
    with GatedCluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def job(tmp_path, cluster):
    with Job(tmp_path, cluster) as job:
        yield job
