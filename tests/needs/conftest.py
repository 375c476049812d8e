import pytest

import peermr
from tests.support.nodes import ProcessCluster

GIB = 1 << 30


@pytest.fixture(scope="package")
def nodes(tmp_path_factory):
    """A large node with two GPUs, which are only declared, and a small one with none."""
    with ProcessCluster(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.add(slots=4, memory_bytes=8 * GIB, gpus=["5", "GPU-seven"]).start()
        nodes.start(slots=1, memory_bytes=9 * GIB, gpus=[])
        yield nodes


@pytest.fixture
def cluster(nodes):
    with peermr.connect(nodes.addresses) as cluster:
        yield cluster
