import socket

import pytest

from peermr.daemon.config import NodeConfig
from peermr.daemon.listener import advertised_address
from peermr.errors import Refused
from peermr.net.addresses import parse_address, parse_addresses


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("Lab-1.example", ("lab-1.example", 7470)),
        (" 127.0.0.1:0 ", ("127.0.0.1", 0)),
        ("[0:0::1]:80", ("::1", 80)),
        ("[::]", ("::", 7470)),
    ],
)
def test_an_address_has_one_spelling(text, parsed):
    assert parse_address(text) == parsed


@pytest.mark.parametrize(
    "text", ["", ":80", "a:", "a:b", "a:65536", "::1", "[a]:1", "https://a:1", "a/b", "u@a", "a..b"]
)
def test_what_is_no_address_is_refused(text):
    with pytest.raises(Refused, match="is not an address"):
        parse_address(text)


def test_a_list_loses_its_repeats():
    assert parse_addresses("b, A:7470,a,[::1]:1,") == ["b:7470", "a:7470", "[::1]:1"]


@pytest.mark.parametrize(
    ("settings", "bound_host", "address"),
    [
        ({"listen": "localhost:0"}, "127.0.0.1", "localhost:9"),
        ({"listen": "[::1]:9"}, "::1", "[::1]:9"),
        ({"listen": "0.0.0.0:9"}, "0.0.0.0", f"{socket.gethostname().lower()}:9"),
        ({"listen": "[::]:9", "advertise": "lab"}, "::", "lab:9"),
        ({"listen": "0.0.0.0:9", "advertise": "gate:10"}, "0.0.0.0", "gate:10"),
    ],
)
def test_the_advertised_address(settings, bound_host, address):
    assert advertised_address(NodeConfig(**settings), bound_host, 9) == address


def test_an_address_that_others_cannot_reach_is_refused():
    with pytest.raises(Refused, match=r"lab\.invalid:7470 cannot reach; give --listen"):
        advertised_address(NodeConfig(join=("lab.invalid:7470",)), "127.0.0.1", 7470)
    with pytest.raises(Refused, match="names no machine"):
        advertised_address(NodeConfig(advertise="0.0.0.0"), "0.0.0.0", 7470)
