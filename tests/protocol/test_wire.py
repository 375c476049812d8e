import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr_protocol import wire
from peermr_protocol.records import messages
from peermr_protocol.records.spec import Claim, Code, JobSpec, Source, Split
from tests.protocol.stages import only_stage

SPEC = JobSpec(
    "job-1",
    "count.py",
    1.5,
    Code("file", "count.py", {"count.py": b"\xff"}),
    (Source("/in/caf\udce9.txt", 10, "v"),),
    ((Split(0, 0, 10),),),
    only_stage(1, 2),
    Claim("job-1", "/out", 0, "host"),
)


def altered_submit(**changes):
    version, plain = msgpack.unpackb(
        wire.pack(messages.Submit(SPEC)), unicode_errors="surrogatepass"
    )
    plain["spec"].update(changes)
    return msgpack.packb([version, plain], unicode_errors="surrogatepass")


def test_a_spec_keeps_its_bytes_and_undecodable_file_names():
    assert wire.unpack_message(altered_submit()) == messages.Submit(SPEC)


def test_another_version_is_named():
    with pytest.raises(wire.PeerError, match=r"version 1 where .* speaks 3; .* same release"):
        wire.unpack_message(wire.pack(messages.Bye(), version=1))


@pytest.mark.parametrize(
    "changes",
    [{"newer": 1}, {"read": {"newer": 1}}, {"stages": [{"step": 0, "maps": 1, "newer": 1}]}],
)
def test_an_unknown_option_is_named_and_never_dropped(changes):
    with pytest.raises(wire.OtherRelease, match="unknown field `newer`"):
        wire.unpack_message(altered_submit(**changes))


def test_a_deeply_nested_message_is_a_peer_error():
    with pytest.raises(wire.PeerError):
        wire.unpack_message(b"\x92" + b"\x91" * 1000 + b"\x01\x01")


FIRST = {"step": 0, "maps": 1, "reducers": 2, "inputs": [{"maps": [0, 1], "splits": [0, 1]}]}


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([], "has no input"),
        ([{"maps": [0, 4], "stage": 1}], "nor an earlier stage"),
        ([{"maps": [0, 2], "splits": [0, 2]}], "neither the job's splits"),
        ([{"maps": [2, 6], "stage": 0}], "maps that it does not have"),
        ([{"maps": [0, 3], "stage": 0}], "cannot share 2 pieces among 3 maps"),
        ([{"maps": [0, 2], "splits": [0, 1]}], "cannot share 1 pieces among 2 maps"),
    ],
)
def test_a_stage_whose_inputs_do_not_fit_is_refused(inputs, cause):
    second = {"step": 1, "maps": 4, "reducers": 0, "inputs": inputs}
    with pytest.raises(wire.PeerError, match=cause):
        wire.unpack_message(altered_submit(stages=[FIRST, second]))


@pytest.mark.parametrize(
    "changes",
    [
        {"id": "../elsewhere"},
        {"id": "job\n"},
        {"stages": []},
        {"stages": [FIRST | {"step": 1}]},
        {"stages": [FIRST | {"reducers": 10**9}]},
        {"splits": [[[1, 0, 10]]]},
        {"memory_bytes": "much"},
    ],
)
def test_a_spec_that_makes_no_sense_is_refused(changes):
    with pytest.raises(wire.PeerError, match="malformed"):
        wire.unpack_message(altered_submit(**changes))


@given(st.data())
def test_a_cut_message_is_a_peer_error(data):
    whole = wire.pack(messages.Submit(SPEC))
    with pytest.raises(wire.PeerError):
        wire.unpack_message(whole[: data.draw(st.integers(0, len(whole) - 1))])
