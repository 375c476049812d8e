from peermr_protocol import timing
from peermr_protocol.cluster.election import Election
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.context import Context
from peermr_protocol.records.messages import Ballot
from peermr_protocol.records.status import NodeInfo


def test_a_named_coordinator_is_dialled_again_when_its_older_link_closes():
    context = Context(NodeInfo("c", "life", 1), 0.0)
    election = Election(context, Membership(context, (), ("a", "b")), None)
    election.on_answer(1, "a", "a", None)
    election.on_answer(2, "b", "b", Ballot(1, "a"))
    assert election.ask() == ["a"]  # which link 1 stands in for
    election.on_link_closed(1, "a")
    context.now += timing.MAX_PROBE_SECONDS
    assert election.ask() == ["a"]
