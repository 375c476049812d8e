"""A real `peermr dashboard`, a job to watch in it, a tunnel and a browser."""

import http.client
import json
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlencode

import pytest

import peermr
from tests.support.nodes import PATIENCE_SECONDS, wait_until

MARKUP = "<script>window.hacked = 1</script><img src=x onerror=window.hacked=1>"
JOB_NAME = "<script>hacked=1<img src=x>.py"

JOB = f"""
import os, time, peermr

def mapper(offset, line):
    print({MARKUP!r})
    peermr.count({MARKUP!r})
    while line == "wait" and not os.path.exists(peermr.task().params["gate"]):
        time.sleep(0.02)
    yield line, 1

def partitioner(key, reducers):
    return 0 if key == "wait" else 1

def reducer(key, counts):
    if key.startswith("<"):
        raise ValueError(key)
    yield key, sum(counts)
"""


def submit(addresses, folder, lines, job=JOB, reducers=2, **options):
    """One map for each line. Those of the line "wait" run until `folder / "gate"` exists."""
    (folder / "in").mkdir(parents=True)
    for number, line in enumerate(lines):
        (folder / "in" / str(number)).write_text(line)
    (folder / JOB_NAME).write_text(job)
    with peermr.connect(addresses) as client:
        return client.run(
            folder / JOB_NAME,
            folder / "in",
            output=folder / "out",
            maps=len(lines),
            reducers=reducers,
            params={"gate": folder / "gate"},
            backups=False,  # a task that waits would get one after some time
            detach=True,
            **options,
        ).id


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Dashboard:
    def __init__(self, addresses, port=0):
        command = ["peermr", "dashboard", "--cluster", addresses, "--port", str(port)]
        self.process = subprocess.Popen(
            [sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True
        )
        self._session = None

    def __enter__(self):
        self.read_link()
        self.metrics_secret = re.search(r"secret: (\w+)", self.process.stdout.readline())[1]
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.send_signal(signal.SIGINT)
            try:
                self.process.wait(PATIENCE_SECONDS)
            finally:
                self.process.kill()

    def read_link(self):
        found = re.search(r"http://127.0.0.1:(\d+)/#key=(\S+)", self.process.stdout.readline())
        self.link, self.port, self.key = found[0], int(found[1]), found[2]

    def request(self, path, bearer=None, method="GET", **headers):
        if bearer is not None:
            headers["Authorization"] = f"Bearer {bearer}"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    @property
    def session(self):
        if self._session is None:
            answer = self.request("/api/session", self.key, "POST")
            self._session = json.loads(answer.text)["session"]
            self.read_link()
        return self._session

    def get(self, name, **query):
        return json.loads(self.request(f"/api/{name}?{urlencode(query)}", self.session).text)

    def wait_for(self, condition, **query):
        """The first state that has a job's history and meets the condition."""

        def check():
            state = self.get("state", **query)
            return state["history"] and condition(state) and state

        return wait_until(check, "the dashboard's state")


class Tunnel:
    """Forwards a port, as `ssh -L` does. Connections that meet a stall stay silent for good."""

    def __init__(self, port):
        self._far_port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.is_stalled = False
        self._is_closing = False
        self._thread = threading.Thread(target=self._forward)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._is_closing = True
        self._thread.join()

    def _forward(self):
        others, opened = {}, [self._listener]
        while not self._is_closing:
            for end in select.select([self._listener, *others], [], [], 0.05)[0]:
                if end is self._listener:
                    near = self._listener.accept()[0]
                    far = socket.create_connection(("127.0.0.1", self._far_port))
                    others |= {near: far, far: near}
                    opened += [near, far]
                elif self.is_stalled:
                    del others[end]
                else:
                    self._pass_on(end, others)
        for end in opened:
            end.close()

    def _pass_on(self, end, others):
        with suppress(OSError):
            if data := end.recv(1 << 16):
                others[end].sendall(data)
                return
            others[end].shutdown(socket.SHUT_WR)
        del others[end]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    arguments = ["--no-first-run", *(f"--disable-{feature}" for feature in quiet)]
    arguments.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=arguments)
        try:
            yield browser
        finally:
            browser.close()
