import pytest

from tests.support.nodes import ProcessCluster


@pytest.fixture(scope="package")
def lasting_node(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()[0]


@pytest.fixture
def node(lasting_node):
    """A cluster of one node with one slot, which every test must leave in good health."""
    yield lasting_node
    assert lasting_node.status() is not None
    assert "Traceback" not in lasting_node.log()


@pytest.fixture
def cluster(tmp_path):
    with ProcessCluster(tmp_path) as cluster:
        yield cluster
    assert not [node.log() for node in cluster.nodes if "Traceback" in node.log()]
