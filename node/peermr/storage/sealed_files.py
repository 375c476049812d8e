"""Encrypting a file that may hold secrets, for as long as it lies in a spec or in blocks.

It is cut into pieces. Each is stored as a nonce and AES-GCM's output, with the piece's number as
associated data. The key is made for one job, and travels as one of its `--env` variables.
"""

import os
from itertools import count
from typing import IO, Any

KEY_VARIABLE = "PEERMR_FILES_KEY"

_PIECE_BYTES = 1 << 20
_NONCE_BYTES = 12
_TAG_BYTES = 16


def new_key() -> str:
    return os.urandom(32).hex()


def seal_file(source: IO[bytes], target: IO[bytes], key: str) -> None:
    cipher, numbers = _cipher(key), count()
    while piece := source.read(_PIECE_BYTES):
        nonce = os.urandom(_NONCE_BYTES)
        target.write(nonce + cipher.encrypt(nonce, piece, b"%d" % next(numbers)))


def unseal_file(source: IO[bytes], target: IO[bytes], key: str) -> None:
    cipher, numbers = _cipher(key), count()
    while nonce := source.read(_NONCE_BYTES):
        piece = source.read(_PIECE_BYTES + _TAG_BYTES)
        target.write(cipher.decrypt(nonce, piece, b"%d" % next(numbers)))


def _cipher(key: str) -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(bytes.fromhex(key))
