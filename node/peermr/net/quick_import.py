"""Importing aiohttp in half the time, for peermr's own processes.

On import it makes two TLS contexts for the public web, and reads every root certificate of the
system into each. Nodes trust their token alone, so few processes ever use those contexts.
"""

import functools
import ssl
from typing import Any


def import_aiohttp() -> None:
    """The contexts read the root certificates at their first connection instead."""
    setattr(ssl.SSLContext, "set_default_verify_paths", _read_roots_later)  # noqa: B010
    try:
        import aiohttp  # noqa: F401
    finally:
        del ssl.SSLContext.set_default_verify_paths  # the inherited method applies again


def _read_roots_later(context: ssl.SSLContext) -> None:
    read_roots = functools.cache(lambda: context.set_default_verify_paths())

    def wrap_bio(*arguments: Any, **keywords: Any) -> ssl.SSLObject:
        read_roots()
        return ssl.SSLContext.wrap_bio(context, *arguments, **keywords)

    vars(context)["wrap_bio"] = wrap_bio  # every connection of an event loop starts with this call
