"""Importing aiohttp in half the time.

On import it makes two TLS contexts for the public web, and parses every root certificate of the
system into each. Nodes trust their token alone, so few processes ever use those contexts.
"""

import functools
import os
import ssl
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_importing = threading.Lock()


def import_aiohttp() -> None:
    """Those two contexts trust just what they would have, but parse it at their first connection.

    Every other context is left alone, since this process may be someone's program.
    """
    with _importing:
        if "aiohttp" in sys.modules or "set_default_verify_paths" in vars(ssl.SSLContext):
            return
        setattr(ssl.SSLContext, "set_default_verify_paths", _set_default_verify_paths)  # noqa: B010
        try:
            import aiohttp  # noqa: F401
        finally:
            del ssl.SSLContext.set_default_verify_paths  # the inherited method applies again


def _set_default_verify_paths(context: ssl.SSLContext) -> None:
    caller = sys._getframe(1)
    while caller.f_back and caller.f_globals is vars(ssl):
        caller = caller.f_back
    if caller.f_globals.get("__name__") == "aiohttp.connector":
        _parse_roots_later(context)
    else:
        super(ssl.SSLContext, context).set_default_verify_paths()


def _parse_roots_later(context: ssl.SSLContext) -> None:
    """Like OpenSSL, it passes over a file or folder that is missing or holds no certificate."""
    paths, roots = ssl.get_default_verify_paths(), b""
    with suppress(OSError):  # a folder is searched only when a certificate is checked
        folder = os.environ.get(paths.openssl_capath_env, paths.openssl_capath)
        context.load_verify_locations(capath=folder)
    with suppress(OSError):
        roots = Path(paths.cafile or os.devnull).read_bytes()

    @functools.cache
    def parse_roots() -> None:
        with tempfile.NamedTemporaryFile() as file, suppress(ssl.SSLError):
            Path(file.name).write_bytes(roots)
            context.load_verify_locations(file.name)

    def connect(method: Any, *arguments: Any, **keywords: Any) -> Any:
        parse_roots()
        return method(*arguments, **keywords)

    for name in ("wrap_bio", "wrap_socket"):  # every connection starts with one of these
        vars(context)[name] = functools.partial(connect, getattr(context, name))
