"""A proxy on loopback in front of an S3 endpoint, which fails on cue.

Each outage hits only the requests that name its `mark`, so that many can be under way at once.
"""

import http.client
import http.server
import re
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

# "lost" does what was asked, and then answers 500.
KINDS = ("503", "500", "reset", "hang", "lost")

_HANG_SECONDS = 20.0  # longer than a client waits for an answer
_NOT_FORWARDED = {"host", "authorization", "x-amz-date", "x-amz-security-token", "expect"}
_NOT_RETURNED = {"connection", "transfer-encoding", "date", "server"}
_ERROR = b"<Error><Code>%s</Code><Message>An outage</Message></Error>"


@dataclass
class Outage:
    mark: str
    trigger: str  # a pattern for `METHOD /bucket/key?query`, of the first request that fails
    kind: str
    seconds: float
    began_at: float | None = None
    failed_requests: int = 0
    is_over: threading.Event = field(default_factory=threading.Event)

    def hits(self, request):
        if self.began_at is None and re.search(self.trigger, request):
            self.began_at = time.monotonic()
        if self.began_at is None or self.is_over.is_set() or self.seconds_left() <= 0:
            return False
        self.failed_requests += 1
        return True

    def seconds_left(self):
        return self.began_at + self.seconds - time.monotonic()


class OutageProxy(http.server.ThreadingHTTPServer):
    """It signs each request anew, for the endpoint, with this process's credentials."""

    request_queue_size = 256

    def __init__(self, endpoint):
        import botocore.session

        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = urlsplit(endpoint)
        self.outages = []
        session = botocore.session.get_session()
        self.credentials = session.get_credentials()
        self.region = session.get_config_variable("region") or "us-east-1"

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client has given up
            super().handle()

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {unquote(self.path)}"
        named = request + (body.decode(errors="replace") if self.command == "POST" else "")
        outage = next((o for o in self.server.outages if o.mark in named and o.hits(request)), None)
        if outage is None:
            self._answer(*self._forward(body))
        elif outage.kind in ("reset", "hang"):
            if outage.kind == "hang":
                outage.is_over.wait(_HANG_SECONDS)
            self.close_connection = True
        else:
            if outage.kind == "lost":
                self._forward(body)
            status, code = (503, b"SlowDown") if outage.kind == "503" else (500, b"InternalError")
            self._answer(status, {}, _ERROR % code)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def _forward(self, body):
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        target = self.server.target
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _NOT_FORWARDED}
        url = f"{target.scheme}://{target.netloc}{self.path}"
        signed = AWSRequest(self.command, url, headers, body)
        S3SigV4Auth(self.server.credentials, "s3", self.server.region).add_auth(signed)
        is_secure = target.scheme == "https"
        connect = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
        with closing(connect(target.netloc)) as connection:
            connection.request(self.command, self.path, body, dict(signed.headers))
            answer = connection.getresponse()
            return answer.status, dict(answer.getheaders()), answer.read()

    def _answer(self, status, headers, body):
        self.send_response(status)
        headers = {k.lower(): v for k, v in headers.items() if k.lower() not in _NOT_RETURNED}
        for name, value in {"content-length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
