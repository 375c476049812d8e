import pytest

from peermr.storage import outages
from peermr_protocol import timing


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(outages, "MAX_PAUSE_SECONDS", 0.002)


@pytest.fixture
def no_patience(monkeypatch):
    """The first request that gets no answer stands for an outage that outlasts all patience."""
    monkeypatch.setattr(timing, "STORE_PATIENCE_SECONDS", 0.0)
