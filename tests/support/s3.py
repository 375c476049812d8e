"""An S3 server on loopback. Use it with `from tests.support.s3 import s3, s3_server`."""

import functools
import logging
import os
import threading
from dataclasses import dataclass

import pytest


class S3Server:
    """Moto's server in a thread, behind a hook that can make requests fail."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.intercept = None
        """Called with each request's WSGI environ; may return a status line to answer with."""
        self.loses_answer = None
        """Called likewise. If it returns True, the request is carried out and answered with 500."""
        self._app = create_backend_app("s3")
        # Moto checks a put's condition and stores the object in two steps.
        self._one_at_a_time = threading.Lock()
        server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def _serve(self, environ, start_response):
        if self.intercept and (status := self.intercept(environ)):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(status, [("Content-Length", "0")])
            return [b""]
        with self._one_at_a_time:
            if self.loses_answer and self.loses_answer(environ):
                list(self._app(environ, lambda *arguments: None))
                start_response("500 Internal Server Error", [("Content-Length", "0")])
                return [b""]
            return list(self._app(environ, start_response))

    @functools.cached_property
    def client(self):
        import boto3

        return boto3.client("s3")

    @property
    def backend(self):
        from moto.core.models import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


def describe(environ):
    """`METHOD key?query`, without the bucket."""
    key, query = environ["PATH_INFO"].lstrip("/").partition("/")[2], environ["QUERY_STRING"]
    return f"{environ['REQUEST_METHOD']} {key}{'?' * bool(query)}{query}"


@dataclass
class S3Bucket:
    """A fresh bucket. `put`, `get` and `keys` go straight to the server's memory."""

    server: S3Server
    bucket: str

    @property
    def url(self):
        return f"s3://{self.bucket}"

    @property
    def client(self):
        return self.server.client

    def watch(self):
        """Returns a list, to which each request's description is added from now on."""
        requests = []
        self.server.intercept = lambda environ: requests.append(describe(environ))
        return requests

    def put(self, key, data):
        self.server.backend.put_object(self.bucket, key, data)

    def get(self, key):
        return self.server.backend.get_object(self.bucket, key).value

    def keys(self, prefix=""):
        keys = list(self.server.backend.get_bucket(self.bucket).keys)
        return sorted(key for key in keys if key.startswith(prefix))


# One for the whole process, since fsspec's cached client keeps its first endpoint.
_shared_server = functools.cache(S3Server)


@pytest.fixture
def s3_server(monkeypatch):
    """The server, with the environment that leads this process and its children to it alone."""
    server = _shared_server()
    for name, value in {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    yield server
    server.intercept = server.loses_answer = None


@pytest.fixture
def s3(s3_server):
    bucket = S3Bucket(s3_server, f"bucket-{os.urandom(6).hex()}")
    s3_server.backend.create_bucket(bucket.bucket, "us-east-1")
    return bucket
