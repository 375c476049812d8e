import pytest

from peermr.storage import outages
from peermr.storage.store_errors import StoreUnavailable
from peermr_protocol import timing


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_a_step_and_its_request_share_one_patience(monkeypatch):
    monkeypatch.setattr(outages, "time", clock := Clock())
    monkeypatch.setattr(outages, "MAX_PAUSE_SECONDS", 4.0)

    def request():
        raise outages.NoAnswer("HTTP status 500")

    def step():
        try:
            outages.patiently(request)
        except OSError as error:
            raise StoreUnavailable("no answer") from error

    with pytest.raises(StoreUnavailable):
        outages.patiently(step)
    assert timing.STORE_PATIENCE_SECONDS - 4 <= clock.now <= timing.STORE_PATIENCE_SECONDS
