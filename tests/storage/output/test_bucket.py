"""An output on an S3 server that fails, refuses, or is slow."""

import itertools
import random
import threading

import pytest

from peermr.errors import NodeError, Refused
from peermr.storage.outages import task_patience
from peermr.storage.output import bucket as buckets
from peermr.storage.output import s3 as publishing
from peermr.storage.output.claims import open_output
from peermr.storage.output.holders import LocalHolders
from peermr.storage.store_errors import PartDamaged, StoreUnavailable
from peermr_protocol.records.attempts import Verdict
from tests.storage.helpers import claim_output, publish, receipt_for, stage, success
from tests.support.s3 import describe, s3, s3_server  # noqa: F401

# ruff: noqa: F811

PIECE = 5 << 20  # the least that S3 takes
WHOLE = ["out/_SUCCESS", "out/part-00000"]
FORBIDDEN, DOWN = "403 Forbidden", "500 Internal Server Error"


@pytest.fixture
def out(s3):
    return f"{s3.url}/out"


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(buckets, "UPLOAD_PIECE_BYTES", PIECE)
    monkeypatch.setattr(publishing, "COPY_PIECE_BYTES", PIECE)


def leftovers(s3):
    return [key for key in s3.keys(".peermr/") if not key.endswith((".claim", ".decision"))]


def answer(s3, status, is_hit):
    s3.server.intercept = lambda environ: status if is_hit(describe(environ)) else None


def first_tries():
    """True for every other request, which is each one's first try if they come one at a time."""
    turns = itertools.count()
    return lambda request: next(turns) % 2 == 0


@pytest.mark.parametrize("status", ["503 Slow Down", "409 Conflict", "429 Too Many Requests"])
def test_every_request_is_repeated_and_none_draws_from_the_jobs_generator(s3, out, status):
    answer(s3, status, first_tries())
    publish(out, "job", b"data")
    assert (s3.keys("out/"), leftovers(s3)) == (WHOLE, [])
    answer(s3, status, lambda request: True)
    state = random.getstate()  # the server shares this process, and draws when it does answer
    with pytest.raises(StoreUnavailable), task_patience(0.2):
        claim_output(f"{out}2")
    assert random.getstate() == state


def test_every_request_may_be_done_though_its_answer_is_lost(s3, out, small_pieces, monkeypatch):
    monkeypatch.setattr(buckets, "REQUESTS_AT_ONCE", 1)
    s3.server.loses_answer = first_tries()
    publish(out, "job", b"short", bytes(PIECE) + b"end")
    assert (s3.get("out/part-00000"), s3.get("out/part-00001")[PIECE:]) == (b"short", b"end")
    assert leftovers(s3) == []
    assert not s3.server.backend.get_bucket(s3.bucket).multiparts


def test_silence_at_any_request_of_a_commit_is_never_taken_for_an_answer(s3, no_patience):
    for step in itertools.count():
        store = claim_output(f"{s3.url}/out{step}")
        verdict, requests = success(store, b"data"), itertools.count()
        answer(s3, DOWN, lambda request, step=step, requests=requests: next(requests) >= step)
        try:
            assert store.conclude(verdict) == verdict
            break
        except StoreUnavailable:
            s3.server.intercept = None
        was_decided = bool(s3.keys(f".peermr/out{step}/0.job.decision"))
        decided = store.conclude(Verdict("cancelled"))
        assert decided == (verdict if was_decided else Verdict("cancelled"))
        assert len(s3.keys(f"out{step}/")) == 2 * was_decided
        assert leftovers(s3) == []
    assert step > 10


def test_a_job_that_was_given_up_in_an_outage_does_not_block_its_name(s3, out):
    claim_output(out, "stranded")
    with pytest.raises(Refused, match="pass --overwrite"):
        claim_output(out, "next")
    LocalHolders().give_up("stranded")
    publish(out, "next", b"data")
    assert leftovers(s3) == []


def test_overwrite_cancels_an_unfinished_job_as_advised_and_replaces_nothing(s3, out):
    first = claim_output(out, "first")
    publish(out, "second", b"second", overwrite=True)
    assert first.survey().decision == Verdict("cancelled")
    with pytest.raises(Refused, match="does not work on an object store"):
        claim_output(out, "third", overwrite=True)


def test_without_the_right_to_delete_the_job_succeeds_and_says_what_is_left(s3, out):
    answer(s3, FORBIDDEN, lambda request: request.startswith(("DELETE", "POST ?delete")))
    store = claim_output(out)
    decided = store.conclude(success(store, b"data"))
    assert (decided.state, s3.keys("out/")) == ("succeeded", WHOLE)
    assert decided.tally.notes["staging_left"].examples == (f"{s3.url}/.peermr/out/0.job.staging",)

    for key in WHOLE:
        s3.server.backend.delete_object(s3.bucket, key)
    publish(out, "next", b"next")
    assert s3.get("out/part-00000") == b"next"


def test_a_server_without_bulk_deletes_is_left_no_second_copy(s3, out):
    answer(s3, "501 Not Implemented", lambda request: request.startswith("POST ?delete"))
    store = claim_output(out)
    assert store.conclude(success(store, b"one", b"two")).tally.notes == {}
    assert leftovers(s3) == []


def test_every_write_to_a_final_name_is_conditional(s3, out, small_pieces):
    conditions = []

    def note(environ):
        request = describe(environ)
        completes = request.startswith("POST out/") and "uploadId" in request
        if completes or (request.startswith("PUT out/") and "?" not in request):
            conditions.append(environ.get("HTTP_IF_NONE_MATCH"))

    s3.server.intercept = note
    publish(out, "job", b"short", bytes(PIECE + 1))
    assert conditions == ["*"] * 3


def test_a_server_that_refuses_conditions_on_copies_still_publishes(s3, out):
    s3.server.intercept = lambda environ: (
        "501 Not Implemented"
        if {"HTTP_IF_NONE_MATCH", "HTTP_X_AMZ_COPY_SOURCE"} <= environ.keys()
        else None
    )
    publish(out, "job", b"data")
    assert s3.keys("out/") == WHOLE


@pytest.mark.parametrize("heeds_conditions", [True, False])
def test_a_frozen_publishers_last_request_never_replaces_the_next_jobs_part(
    s3, out, small_pieces, heeds_conditions
):
    store = claim_output(out)
    verdict, frozen = success(store, bytes(PIECE + 1)), []

    def overtake(environ):
        request = describe(environ)
        if request.startswith("POST out/") and "uploadId" in request and not frozen:
            frozen.append(request)
            open_output(store.claim).conclude(verdict)
            for key in WHOLE:
                s3.server.backend.delete_object(s3.bucket, key)
            publish(out, "next", b"next")
            if not heeds_conditions:
                del environ["HTTP_IF_NONE_MATCH"]
                # Moto has no answer of its own for an upload that it does not know.
                return None if s3.server.backend.get_bucket(s3.bucket).multiparts else "404 Gone"
            return "412 Precondition Failed" if environ["HTTP_IF_NONE_MATCH"] == "*" else None
        return None

    s3.server.intercept = overtake
    assert store.conclude(verdict) == verdict
    assert frozen
    assert s3.get("out/part-00000") == b"next"


def test_a_part_that_somebody_else_put_there_holds_publishing_up(s3, out):
    store = claim_output(out)
    verdict = success(store, b"ours")

    def intrude(environ):
        if describe(environ) == "PUT out/part-00000":
            s3.put("out/part-00000", b"them")
            return "412 Precondition Failed"
        return None

    s3.server.intercept = intrude
    with pytest.raises(NodeError, match="moved away"):
        store.conclude(verdict)
    assert s3.keys("out/") == ["out/part-00000"]


def test_a_replaced_staged_part_is_not_published(s3, out):
    store = claim_output(out)
    verdict = success(store, b"one", b"two")
    s3.put(".peermr/out/0.job.staging/p1.part", bytes(3))
    with pytest.raises(PartDamaged) as caught:
        store.conclude(verdict)
    assert (caught.value.parts, s3.keys("out/")) == (("p1",), [])


def test_many_parts_cost_one_request_each_and_those_overlap(s3, out):
    count = 2 * buckets.REQUESTS_AT_ONCE
    store = claim_output(out)
    verdict = success(store, *[b"x"] * count)
    for part in verdict.parts:
        store.add_receipt(receipt_for(part))
    requests, together = [], threading.Barrier(buckets.REQUESTS_AT_ONCE, timeout=60)

    def meet(environ):
        requests.append(request := describe(environ))
        if request.endswith(".receipt") or request.startswith("PUT out/part-"):
            together.wait()

    s3.server.intercept = meet
    assert len(store.survey().receipts) == count
    assert len(requests) < count + 10
    requests.clear()
    store.conclude(verdict)
    assert len(requests) < count + 25
    assert not together.broken


def test_all_pieces_of_an_upload_but_the_last_have_one_size(s3, out, small_pieces):
    sizes = []
    s3.server.intercept = lambda environ: (
        sizes.append(int(environ["CONTENT_LENGTH"])) if "partNumber" in describe(environ) else None
    )
    with claim_output(out).create_part("p") as writer:
        for size in (PIECE - 7, 1000, PIECE):
            writer.write(bytes(size))
        writer.finish(1)
    assert sizes == [PIECE, PIECE, 993]


def test_a_store_that_is_full_fails_the_job_and_blames_no_node(s3, out):
    store = claim_output(out)
    answer(s3, "507 Insufficient Storage", lambda request: request.endswith(".part"))
    with pytest.raises(NodeError, match="make room") as caught:
        stage(store, "p", b"data")
    assert caught.value.failure().blame == "input"
