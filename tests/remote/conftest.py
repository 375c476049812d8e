import pytest

from tests.support.site import Site


@pytest.fixture(scope="module")
def three_machines(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), machines=3) as site:
        site.start(3)
        yield site


@pytest.fixture
def site(three_machines):
    """The module's three nodes, all running."""
    three_machines.revive()
    return three_machines


@pytest.fixture
def folder(site, tmp_path):
    """A new folder on the client's machine."""
    (site.home / tmp_path.name).mkdir()
    return site.home / tmp_path.name
