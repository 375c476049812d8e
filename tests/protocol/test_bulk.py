from pathlib import Path

import pytest
from msgspec.structs import replace

from peermr.daemon.data.data_folder import unpack_record
from peermr_protocol import timing, wire
from peermr_protocol.records.bulk import (
    bulk_blocks,
    input_blocks,
    made_whole,
    outline,
    pack_bulk,
    side_file_blocks,
)
from peermr_protocol.records.spec import Claim, Code, JobSpec, Source, Split
from tests.protocol.stages import only_stage

STORED = Path(__file__).parents[1] / "stored" / "1-bulk"
LARGE = bytes(timing.BULK_BYTES)
SPEC = JobSpec(
    "job",
    "job.py",
    1.5,
    Code("file", "job.py", {"job.py": b"code"}, large_files={"model": 1}),
    (Source("/in", 10, "v"), Source("/model", 5, "v", blocks=("model",))),
    ((Split(0, 0, 10),),),
    only_stage(1, 2),
    Claim("job", "/out", 0, "host"),
    params={"short": "text"},
    pickled_params={"number": b"pickle"},
    sealed_env=b"sealed",
)


def test_a_small_spec_stays_whole():
    assert (pack_bulk(SPEC), bulk_blocks(SPEC)) == (None, ())


@pytest.mark.parametrize(
    "large",
    [
        {"code": replace(SPEC.code, files={"job.py": LARGE})},
        {"code": replace(SPEC.code, input_classes=LARGE)},
        {"params": {"short": "text", "long": LARGE.decode()}},
        {"pickled_params": {"model": LARGE}},
        {"sealed_env": LARGE},
    ],
    ids=["code", "classes", "params", "pickled params", "environment"],
)
def test_an_outline_is_small_and_its_bulk_makes_it_whole(large):
    spec = replace(SPEC, **large)
    data = pack_bulk(spec)
    short = outline(spec, ("a", "b"))
    assert len(wire.pack(short)) < 1000
    assert (bulk_blocks(short), side_file_blocks(short)) == (("a", "b"), ("model", "a", "b"))
    assert made_whole(short, data) == spec


def test_every_node_needs_the_blocks_of_shared_values():
    spec = replace(SPEC, shared=("value",))
    assert side_file_blocks(spec) == input_blocks(spec) == ("model", "value")


def test_a_stored_outline_and_bulk_still_open():
    short = unpack_record((STORED / "spec").read_bytes(), JobSpec)
    assert bulk_blocks(short) == ("a",)
    assert made_whole(short, (STORED / "bulk").read_bytes()) == SPEC
