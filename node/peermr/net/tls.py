"""Mutual TLS from the token.

Every holder derives the same Ed25519 key and self-signed certificate, and trusts that alone.
"""

import datetime
import functools
import hmac
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def server_context(token: str) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, token)
    context.num_tickets = 0  # no caller resumes a session
    return context


@functools.lru_cache(maxsize=1)
def client_context(token: str) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_CLIENT, token)


def _context(side: int, token: str) -> ssl.SSLContext:
    certificate, locked_key, password = _identity(token)
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=certificate.decode())
    # `ssl` takes a key only from a file. The password that opens it never leaves this process.
    with _unnamed_file(certificate) as certificate_path, _unnamed_file(locked_key) as key_path:
        context.load_cert_chain(certificate_path, key_path, password)
    return context


@contextmanager
def _unnamed_file(content: bytes) -> Iterator[str]:
    """A path to read it by. A process that is killed leaves no such file behind."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"


@functools.lru_cache(maxsize=1)
def _identity(token: str) -> tuple[bytes, bytes, bytes]:
    """The certificate, the encrypted key and the key's password."""
    seed = hmac.digest(token.encode(errors="surrogateescape"), b"peermr TLS key 1", "sha256")
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "peermr")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(datetime.datetime(1970, 1, 1))
        .not_valid_after(datetime.datetime(9999, 1, 1))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("peermr")]), critical=False)
        .sign(key, None)
    )
    password = os.urandom(32).hex().encode()
    locked_key = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    return certificate.public_bytes(serialization.Encoding.PEM), locked_key, password
