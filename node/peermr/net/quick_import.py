"""Importing aiohttp in half the time.

On import it makes two TLS contexts for the public web, and reads every root certificate of the
system into each. Nodes trust their token alone, so few processes ever use those contexts. Yet they
must work, as a client may be part of a program that uses aiohttp itself. So OpenSSL's own switch,
SSL_CERT_FILE, would not do: it would leave them without roots for good.
"""

import functools
import importlib
import ssl
import threading
from typing import Any

_METHOD = "set_default_verify_paths"
_lock = threading.Lock()


def import_aiohttp() -> None:
    """Its contexts read the roots at their first connection. No other context is changed."""
    importer = threading.get_ident()

    def set_default_verify_paths(context: ssl.SSLContext) -> None:
        if threading.get_ident() == importer:
            _read_roots_later(context, read_roots)
        else:
            read_roots(context)

    with _lock:
        read_roots = getattr(ssl.SSLContext, _METHOD)
        setattr(ssl.SSLContext, _METHOD, set_default_verify_paths)
        try:
            importlib.import_module("aiohttp")
        finally:
            setattr(ssl.SSLContext, _METHOD, read_roots)


def _read_roots_later(context: ssl.SSLContext, read_roots: Any) -> None:
    read_once = functools.cache(read_roots)

    def wrap_bio(*arguments: Any, **keywords: Any) -> ssl.SSLObject:
        read_once(context)
        return type(context).wrap_bio(context, *arguments, **keywords)

    vars(context)["wrap_bio"] = wrap_bio  # every connection of an event loop starts with this call
