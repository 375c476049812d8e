import pytest

from tests.simulator.world import World


@pytest.fixture(params=range(3), ids="seed{}".format)
def world(request):
    """A world without faults but those that the test makes."""
    with World(request.param) as world:
        world.network.packs_messages = True
        yield world
