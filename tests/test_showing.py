"""No piece of a secret is left when a value is shortened or escaped for a message."""

import json
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from peermr.errors import shorten
from peermr.hiding import hide_secrets, hiding
from peermr.showing import show

SECRET = "Zq'7\\é Zq\"Zq/" + "Zq" * 20


@pytest.mark.parametrize(
    "wrap",
    [
        str,
        str.encode,
        lambda text: bytearray(text.encode()),
        lambda text: ("key", {"url": [text]}),
        lambda text: SimpleNamespace(url=text),
        ValueError,
        ascii,
        json.dumps,
        quote,
    ],
)
@pytest.mark.parametrize("secret", [SECRET, SECRET.replace('"', "")])
def test_a_secret_is_hidden_wherever_the_cut_falls(wrap, secret):
    with hiding({"KEY": secret}):
        for before in range(0, 260, 7):
            for after in (0, 90, 300):
                assert "Zq" not in show(wrap("a" * before + secret + "b" * after))
        assert "<KEY>" in show(wrap(secret))
    assert "Zq" in show(wrap(secret))


def test_a_secret_of_digits_is_hidden_in_a_number():
    with hiding({"PIN": "1234567" * 7}):
        assert show(int("1234567" * 7)) == "<PIN>"


def test_any_text_is_hidden_before_it_is_shortened():
    with hiding({"KEY": SECRET, "SHORT": "at"}):
        assert shorten(f"at {SECRET} and more", 12) == "at <KEY> ..."
        assert hide_secrets("at") == "at"
