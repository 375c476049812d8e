from concurrent.futures import ThreadPoolExecutor

import pytest

from peermr.errors import Refused
from peermr.net.token import load_token, token_path


def test_the_first_users_agree_on_one_private_token(tmp_path, monkeypatch):
    monkeypatch.delenv("PEERMR_TOKEN")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with ThreadPoolExecutor(8) as threads:
        tokens = set(threads.map(lambda _: load_token(), range(8)))
    assert tokens == {token_path().read_text().strip()}
    assert token_path().stat().st_mode & 0o777 == 0o600
    assert list(token_path().parent.iterdir()) == [token_path()]


@pytest.mark.parametrize("token", ["", "x" * 31, " " * 40])
def test_a_short_token_is_refused(monkeypatch, token):
    monkeypatch.setenv("PEERMR_TOKEN", token)
    with pytest.raises(Refused, match=r"PEERMR_TOKEN has \d+ characters"):
        load_token()
