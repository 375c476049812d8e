import pytest

from tests.dashboard.helpers import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
