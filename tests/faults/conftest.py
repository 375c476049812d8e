import pytest

from tests.support.gated import GatedCluster, GatedJob


@pytest.fixture
def cluster(tmp_path):
    with GatedCluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def job(tmp_path, cluster):
    with GatedJob(tmp_path, cluster) as job:
        yield job
