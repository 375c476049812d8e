"""The tasks' environment variables: those of `--env`, and the thread counts of libraries.

Any of `--env` may be a secret, so they are stored only encrypted under the token, and are taken
out of errors and task logs.
"""

import hmac
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from peermr.errors import NodeError, Refused
from peermr.hiding import GPU_VARIABLE, hiding, secrets_of
from peermr_protocol import wire

Environment = dict[str, str]

_MAX_BYTES = 120_000  # Linux starts no program that has a variable above 128 KiB
_NONCE_BYTES = 12
_VERSION = 1
# Each library reads its own when it is imported. Arrow reads the first.
_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"),
    "RAYON_NUM_THREADS",
)


def read_environment(given: Any) -> Environment:
    """The tasks' variables, from a dict or from a list of `K=V` and `K`.

    A name with no value takes this process's. Its thread counts are added, to hold on any cluster.
    """
    if isinstance(given, list | tuple) and all(isinstance(text, str) for text in given):
        parts = (text.partition("=") for text in given)
        given = {name: value if equals else None for name, equals, value in parts}
    if not isinstance(given, Mapping | None):
        raise Refused("env must be a dict, or a list of K=V and K")
    environment = {name: os.environ[name] for name in _THREAD_COUNTS if os.environ.get(name)}
    for name, value in (given or {}).items():
        # The name is not shown: after a slip such as `--env $KEY`, it is the secret.
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII):
            raise Refused("--env takes K=V or K, where K is made of letters, digits and _")
        if value is None and (value := os.environ.get(name)) is None:
            shown = name if name.isupper() else "such a variable"
            raise Refused(f"--env: {shown} is not set here; export it, or give its value")
        if not isinstance(value, str | os.PathLike):
            raise Refused(f"--env: the value of {name} must be a str, not {type(value).__name__}")
        environment[name] = text = os.fsdecode(value)
        if "\0" in text or len(text.encode(errors="replace")) > _MAX_BYTES:
            raise Refused(f"--env: the value of {name} has a NUL, or over {_MAX_BYTES:,} bytes")
    return environment


@contextmanager
def applied(environment: Environment) -> Iterator[None]:
    """Set the variables for this process, and have `hide_secrets` know their values."""
    variables = environment | thread_counts(environment)
    before = {name: os.environ.get(name) for name in variables}
    _set(variables)
    try:
        with hiding(environment):
            yield
    finally:
        _set(before)


def variables_for(cpus: int, gpus: Sequence[str]) -> Environment:
    """The variables that tell libraries a task's declared cores and GPUs. They override others."""
    variables = dict.fromkeys(_THREAD_COUNTS, str(cpus)) if cpus > 1 else {}
    return variables | {GPU_VARIABLE: ",".join(gpus)} if gpus else variables


def thread_counts(environment: Environment) -> Environment:
    """Each library's variable for its threads: as it is set, or else OpenMP's, or else 1."""
    given = {name: environment.get(name) or os.environ.get(name, "") for name in _THREAD_COUNTS}
    default = given["OMP_NUM_THREADS"].partition(",")[0] or "1"
    return {name: count or default for name, count in given.items()}


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables:
        time.tzset()


def seal(environment: Environment, token: str, job_id: str) -> bytes:
    if not environment:
        return b""
    nonce, plain = os.urandom(_NONCE_BYTES), wire.pack(environment, _VERSION)
    return nonce + bytes(_cipher(token).encrypt(nonce, plain, job_id.encode()))


def unseal(sealed: bytes, token: str, job_id: str) -> Environment:
    from cryptography.exceptions import InvalidTag

    try:
        plain = _cipher(token).decrypt(
            sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], job_id.encode()
        )
    except (InvalidTag, ValueError):
        raise NodeError(
            "the job's --env was encrypted under another token than this node's"
        ) from None
    return wire.unpack(plain, Environment, _VERSION)


def _cipher(token: str) -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(
        hmac.digest(token.encode(errors="surrogateescape"), b"peermr env key 1", "sha256")
    )


class SecretFilter:
    """Hides the values of `--env` in a stream of bytes, which may be cut inside a value."""

    def __init__(self, environment: Environment) -> None:
        secrets = secrets_of(environment).items()
        self._names = {os.fsencode(secret): name.encode() for secret, name in secrets}
        self._held = b""

    def filter(self, data: bytes) -> bytes:
        data = self._held + data
        for secret, name in self._names.items():
            data = data.replace(secret, name)
        end = min((_start_of_a_prefix(secret, data) for secret in self._names), default=len(data))
        self._held = data[end:]
        return data[:end]

    def rest(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _start_of_a_prefix(secret: bytes, data: bytes) -> int:
    """The start of the longest ending of `data` that `secret` begins with."""
    start = max(0, len(data) - len(secret))
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            return start
        start += 1
    return len(data)
