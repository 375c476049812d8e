import pytest
from playwright.sync_api import expect

from tests.dashboard.helpers import chromium
from tests.support.nodes import PATIENCE_SECONDS


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with chromium() as browser:
        yield browser
