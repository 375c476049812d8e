import json

from tests.support.command import peermr
from tests.support.nodes import ProcessCluster


def test_only_a_dead_node_is_forgotten_and_it_may_come_back(folder):
    def listed():
        status = json.loads(peermr("status", "--json", *flags).stdout)
        return {node["address"] for node in status["nodes"]}

    with ProcessCluster(folder) as cluster:
        stays, dies = cluster.start(2)
        flags = ("--cluster", stays.address)
        assert "is alive" in peermr("forget", dies.address, *flags, status=2).stderr
        dies.kill()
        cluster.coordinator()
        assert listed() == {stays.address, dies.address}
        assert "was forgotten" in peermr("forget", dies.address, *flags).stderr
        assert listed() == {stays.address}
        assert "knows no node" in peermr("forget", dies.address, *flags, status=2).stderr
        cluster.revive()
