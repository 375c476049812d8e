import datetime
import ipaddress
import os
import ssl
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

FETCH = """
import sys, uvloop
from peermr.net.quick_import import import_aiohttp
import_aiohttp()
import aiohttp

async def main():
    async with aiohttp.request("GET", sys.argv[1]) as response:
        print(await response.text())

uvloop.run(main())
"""


@pytest.fixture
def url(tmp_path):
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=test")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    years = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *years)
    pem = serialization.Encoding.PEM
    (tmp_path / "root").write_bytes(
        builder.add_extension(address, False).sign(key, None).public_bytes(pem)
    )
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "key").write_bytes(key.private_bytes(pem, *plain))
    (tmp_path / "page").write_text("hello")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "root", tmp_path / "key")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/page"
        server.shutdown()


def test_https_still_trusts_the_systems_roots_and_no_others(url, tmp_path):
    def fetch(roots):
        environment = os.environ | {"SSL_CERT_FILE": str(roots)}
        command = [sys.executable, "-c", FETCH, url]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert fetch(tmp_path / "root").stdout == "hello\n"
    assert "CERTIFICATE_VERIFY_FAILED" in fetch(os.devnull).stderr
