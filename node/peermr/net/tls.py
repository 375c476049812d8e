"""Mutual TLS from the token.

Every holder derives the same Ed25519 key and self-signed certificate, and trusts that alone.
"""

import base64
import functools
import hmac
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

# Both differ from token to token only in fields of a fixed size, so they are written here in DER.
# Importing what would build them takes a tenth of a cold start. The tests do build them that way.
_ED25519 = "300506032b6570"
_PEERMR = b"peermr".hex()
_NAME = f"3011310f300d06035504030c06{_PEERMR}"
_SIGNED_PART = (
    f"3081a8 a003020102 020101 {_ED25519} {_NAME}"  # version 3, serial number 1, the issuer
    f"3020 170d{b'700101000000Z'.hex()} 180f{b'99990101000000Z'.hex()}"  # valid from, and until
    f"{_NAME} 302a {_ED25519} 032100 {{public_key}} a3233021"  # the subject, and two extensions:
    f"300c0603551d130101ff04023000 30110603551d11040a30088206{_PEERMR}"  # it is no CA; its host
)
_CERTIFICATE = f"3081f5 {{signed_part}} {_ED25519} 034100 {{signature}}"
_KEY = f"302e 020100 {_ED25519} 04220420 {{seed}}"


@functools.lru_cache(maxsize=1)
def server_context(token: str) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, token)
    context.num_tickets = 0  # no caller resumes a session
    return context


@functools.lru_cache(maxsize=1)
def client_context(token: str) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_CLIENT, token)


def identity(token: str) -> tuple[bytes, bytes]:
    """The certificate and the private key, in DER."""
    seed = hmac.digest(token.encode(errors="surrogateescape"), b"peermr TLS key 1", "sha256")
    key = Ed25519PrivateKey.from_private_bytes(seed)
    signed_part = _filled(_SIGNED_PART, public_key=key.public_key().public_bytes_raw())
    certificate = _filled(_CERTIFICATE, signed_part=signed_part, signature=key.sign(signed_part))
    return certificate, _filled(_KEY, seed=seed)


def _filled(form: str, **fields: bytes) -> bytes:
    return bytes.fromhex(form.format_map({name: data.hex() for name, data in fields.items()}))


def _context(side: int, token: str) -> ssl.SSLContext:
    certificate, key = identity(token)
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=certificate)
    with (
        _piped(b"CERTIFICATE", certificate) as certificate_path,
        _piped(b"PRIVATE KEY", key) as path,
    ):
        context.load_cert_chain(certificate_path, path)
    return context


@contextmanager
def _piped(label: bytes, der: bytes) -> Iterator[str]:
    """A path that gives it in PEM. `ssl` takes a key only by a path, and no disk may have it."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            text = base64.encodebytes(der)
            pipe.write(b"-----BEGIN %b-----\n%b-----END %b-----\n" % (label, text, label))
        yield f"/dev/fd/{reading}"
