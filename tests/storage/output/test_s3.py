import contextlib
import gc
import itertools

import pytest

from peermr.errors import NodeError, Refused
from peermr.storage.output import bucket as buckets
from peermr.storage.output.bucket import Bucket
from peermr.storage.output.claims import sees_claim
from peermr.storage.output.s3 import S3Output
from peermr_protocol.records.attempts import Survey, Verdict
from tests.storage.helpers import (
    Death,
    Interrupted,
    claim_output,
    die,
    publish,
    receipt_for,
    stage,
    success,
)
from tests.support.reading import part_paths
from tests.support.s3 import s3, s3_server  # noqa: F401

# ruff: noqa: F811

CHANGES = {"write", "create", "copy", "delete", "remove"}


def leftovers(s3):
    return [key for key in s3.keys(".peermr/") if not key.endswith((".claim", ".decision"))]


def test_a_job_from_claim_to_output(s3):
    s3.put(".peermr/out1/0.job.staging/bystander", b"what the output's name matches as a glob")
    store = claim_output(f"{s3.url}/out[1]/")
    assert sees_claim(store.claim)
    with pytest.raises(Refused, match="is writing"):
        claim_output(f"{s3.url}/out[1]", "rival")
    store.check()
    verdict = success(store, b"one", b"")
    receipt = receipt_for(verdict.parts[0])
    store.add_receipt(receipt)
    assert store.survey() == Survey(None, (receipt,))
    with store.open_part(receipt.part) as file:
        assert file.read() == b"one"

    assert store.conclude(verdict) == verdict

    assert part_paths(store.claim.output) == [f"{s3.url}/out[1]/part-0000{n}" for n in (0, 1)]
    assert [s3.get(f"out[1]/part-0000{n}") for n in (0, 1)] == [b"one", b""]
    assert store.conclude(Verdict("cancelled")) == verdict
    with pytest.raises(NodeError, match="is gone"):
        store.check()
    store.add_receipt(receipt_for(stage(store, "late", b"late")))
    assert leftovers(s3) == [".peermr/out1/0.job.staging/bystander"]
    assert not any(b"not-a-real-secret" in s3.get(key) for key in s3.keys(""))


def test_refusals(s3):
    s3.put("taken/data", b"x")
    s3.put("object", b"x")
    for output, options, cause in [
        (f"{s3.url}/taken", {}, "exists"),
        (f"{s3.url}/object", {}, "exists"),
        (f"{s3.url}/fresh", {"overwrite": True}, "does not work on an object store"),
        (s3.url, {}, "inside a bucket"),
        (f"{s3.url}-missing/out", {}, "cannot claim"),
        (f"s3://key:secret@{s3.bucket}/out", {}, "credentials"),
    ]:
        with pytest.raises(Refused, match=cause):
            claim_output(output, **options)
    assert s3.keys("") == ["object", "taken/data"]


def test_a_server_that_ignores_conditions_is_refused(s3):
    s3.server.intercept = lambda environ: environ.pop("HTTP_IF_NONE_MATCH", None) and None
    with pytest.raises(Refused, match="ignores conditional puts"):
        claim_output(f"{s3.url}/out")


def test_a_stranger_at_the_output_is_left_alone(s3):
    store = claim_output(f"{s3.url}/out")
    s3.put("out/part-00000", b"theirs")
    assert store.conclude(success(store, b"ours")).state == "failed"
    assert s3.get("out/part-00000") == b"theirs"


def test_an_unfinished_part_never_appears_and_a_long_one_does(s3, monkeypatch):
    monkeypatch.setattr(buckets, "UPLOAD_PIECE_BYTES", 5 << 20)
    store = claim_output(f"{s3.url}/out")
    long = bytes(5 << 20)
    for data in (b"short", long):
        with store.create_part("unfinished") as writer:
            writer.write(data)
        del writer
    gc.collect()
    with store.create_part("long") as writer:
        writer.write(long)
        writer.write(b"end")
        writer.finish(1)
    assert [key.rpartition("/")[2] for key in leftovers(s3)] == ["long.part", "open"]
    assert s3.get(leftovers(s3)[0]) == long + b"end"
    assert not s3.server.backend.get_bucket(s3.bucket).multiparts


def test_another_node_completes_what_a_dead_one_began(s3):
    for step in itertools.count():
        name = f"out{step}"
        store = claim_output(f"{s3.url}/{name}")
        verdict = success(store, b"one", b"two")
        bucket = Interrupted(Bucket(), step, die, CHANGES)
        with contextlib.suppress(Death):
            S3Output(bucket, store.claim).conclude(verdict)
        if not bucket.happened:
            break
        whole = [f"{name}/_SUCCESS", f"{name}/part-00000", f"{name}/part-00001"]
        assert s3.keys(f"{name}/") == whole or whole[0] not in s3.keys(f"{name}/")
        assert store.conclude(verdict) == verdict
        assert s3.keys(f"{name}/") == whole
        assert leftovers(s3) == []
    assert step >= 6


def test_success_is_not_written_if_a_copy_fails(s3):
    store = claim_output(f"{s3.url}/out")
    verdict = success(store, b"one", b"two")
    s3.server.intercept = lambda environ: (
        "403 Forbidden" if environ["PATH_INFO"].endswith("/out/part-00001") else None
    )
    with pytest.raises(NodeError, match="cannot publish"):
        store.conclude(verdict)
    assert "out/_SUCCESS" not in s3.keys("out/")
    s3.server.intercept = None
    assert store.conclude(Verdict("cancelled")) == verdict
    assert len(s3.keys("out/")) == 3


def test_a_publisher_that_wakes_after_the_next_job_changes_nothing(s3):
    store = claim_output(f"{s3.url}/out")
    verdict = success(store, b"first")

    def finish_delete_and_rerun():
        store.conclude(verdict)
        for key in s3.keys("out/"):
            s3.server.backend.delete_object(s3.bucket, key)
        publish(f"{s3.url}/out", "next", b"next")

    bucket = Interrupted(Bucket(), 0, finish_delete_and_rerun, {"copy"})
    assert S3Output(bucket, store.claim).conclude(verdict) == verdict
    assert s3.get("out/part-00000") == b"next"
    assert b'"job": "next"' in s3.get("out/_SUCCESS")
