"""S3 stores that know fewer checksums than botocore does."""

import base64
import hashlib
import io

import pytest

from peermr.storage import outages
from peermr.storage.output import bucket
from tests.support.s3 import s3, s3_server  # noqa: F401

# ruff: noqa: F811

MISMATCH = b"<Error><Code>XAmzContentSHA256Mismatch</Code><Message>No match.</Message></Error>"


@pytest.fixture
def rejecting(s3, monkeypatch):
    """Call it with a test of a request, to have the server answer those with a mismatch."""
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0.001)
    app = s3.server._app

    def reject(is_rejected):
        def serve(environ, start_response):
            body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            if not is_rejected(environ, body):
                return app(environ | {"wsgi.input": io.BytesIO(body)}, start_response)
            start_response("400 Bad Request", [("Content-Length", str(len(MISMATCH)))])
            return [MISMATCH]

        monkeypatch.setattr(s3.server, "_app", serve)

    return reject


def test_a_store_that_knows_only_md5_takes_every_kind_of_request(s3, rejecting, monkeypatch):
    def is_rejected(environ, body):
        md5 = base64.b64encode(hashlib.md5(body).digest()).decode()
        lacks_md5 = environ["REQUEST_METHOD"] == "PUT" and environ.get("HTTP_CONTENT_MD5") != md5
        return lacks_md5 or any("CHECKSUM" in name for name in environ)

    rejecting(is_rejected)
    monkeypatch.setattr(bucket, "UPLOAD_PIECE_BYTES", 5 << 20)
    store, large = bucket.Bucket(), bytes(6 << 20)
    store.write(f"{s3.url}/out/small", b"data", sync=True)
    writer = store.create_part("large", f"{s3.url}/out/large")
    writer.write(large)
    writer.finish(1)
    assert (store.read(f"{s3.url}/out/small"), s3.get("out/large")) == (b"data", large)
    assert store.remove(f"{s3.url}/out")
    assert s3.keys() == []


def test_a_mismatch_is_tried_again_and_then_reported_as_what_it_is(s3, rejecting):
    answers = [False, True]
    rejecting(lambda environ, body: answers.pop() if answers else True)
    bucket.Bucket().write(f"{s3.url}/a", b"data", sync=True)
    with pytest.raises(OSError, match="No match") as error:
        bucket.Bucket().write(f"{s3.url}/b", b"data", sync=True)
    assert not isinstance(error.value, outages.NoAnswer)
    assert s3.keys() == ["a"]
