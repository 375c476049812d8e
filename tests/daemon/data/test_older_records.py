import msgspec
import pytest

from peermr.daemon.data.data_folder import RECORD_VERSION, unpack_record
from peermr.job.definition import Job, Step
from peermr_protocol import wire
from peermr_protocol.records.attempts import Attempt, Part, Receipt, Tally, Terms
from peermr_protocol.records.spec import Claim, Code, JobSpec, Layout
from tests.support.engine import each, stages_of


def stored_spec(stages):
    fields = {"id": "job", "name": "", "submitted_at": 0.0, "sources": [], "splits": [[]] * 8}
    fields |= {"code": Code("file", "job.py", {}), "claim": Claim("job", "/out", 0, "host")}
    return wire.pack(fields | {"stages": stages}, RECORD_VERSION)


def test_a_stored_chain_gets_the_inputs_that_it_would_be_planned_with():
    old = [
        {"step": 0, "maps": 8, "reducers": 2, "joins": True},
        {"step": 1, "maps": 2, "reducers": 0, "sampling": True},
        {"step": 1, "maps": 6, "reducers": 3},
    ]
    job = Job(steps=[Step(mapper=each), Step(mapper=each, reducer=each, total_order=True)])
    planned = stages_of(job, 8, 3, parts=2, later_maps=6)
    assert unpack_record(stored_spec(old), JobSpec).stages == planned
    assert unpack_record(stored_spec(msgspec.to_builtins(planned)), JobSpec).stages == planned


@pytest.mark.parametrize("stages", [None, [3], [{}], [{"step": 0, "maps": "1", "reducers": 0}]])
def test_a_damaged_spec_is_refused(stages):
    with pytest.raises(wire.PeerError, match="malformed"):
        unpack_record(stored_spec(stages), JobSpec)


def test_a_receipt_in_a_ledger_gets_its_terms():
    draft = Part("a", 1, "", 1, ("block",), layout=Layout("parquet", schema=b"types"))
    receipt = Receipt(Attempt("a", "job", "map"), "", draft, Tally(), Tally(), 1.0, 2.0)
    found = unpack_record(wire.pack(receipt, RECORD_VERSION), Receipt)
    assert found.part.terms == Terms("", b"types", "never")
