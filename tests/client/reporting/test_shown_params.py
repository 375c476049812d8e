from datetime import date
from pathlib import Path

import pytest

from peermr.client.reporting.shown_params import shown_params


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("top", 20, "20"),
        ("max_tokens", 0.5, "0.5"),
        ("day", date(2026, 3, 2), "2026-03-02"),
        ("model", Path("a/b"), "a/b"),
        ("text", "x" * 200, "x" * 97 + "..."),
        pytest.param("modulus", 10**5000, "<int>", id="huge"),
        ("settings", {"password": "swordfish"}, "<dict>"),
        ("DB_PASSWORD", "swordfish", "<hidden>"),
        ("hf_token", "swordfish", "<hidden>"),
        ("db", f"postgres://me:{'swordfish' * 20}@db/shop", "<hidden>"),
        ("openai_key", "swordfish" * 3, "<hidden>"),
        ("sort_key", "amount", "amount"),
        ("db_pass", "swordfish", "<hidden>"),
        ("dsn", "host=db password=swordfish", "<hidden>"),
        ("header", "Bearer open sesame", "Bearer <KEY>"),
    ],
)
def test_plain_values_are_shown_and_secrets_are_not(name, value, shown):
    assert shown_params({name: value}, {"KEY": "open sesame"}) == {name: shown}


def test_only_the_first_params_are_shown():
    assert list(shown_params({f"p{n}": n for n in range(99)}, {})) == [f"p{n}" for n in range(16)]
