"""Plain S3 requests for one object.

s3fs's own calls take `[`, `*` or `?` in a name for a glob, ask for an object's size before they
read it, and cannot be repeated after an error.
"""

import contextlib
from binascii import b2a_base64
from typing import Any

from peermr.storage import urls


def address_of(url: str) -> dict[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


def call(method: str, url: str, **arguments: Any) -> Any:
    """Arguments that the method does not take, such as the key of a listing, are left out."""
    if "Body" in arguments:
        import hashlib

        digest = hashlib.md5(arguments["Body"], usedforsecurity=False).digest()
        arguments["ContentMD5"] = b2a_base64(digest, newline=False).decode()
    return urls.request(url, lambda s3: s3.call_s3(method, **address_of(url), **arguments))


def get(url: str, **arguments: Any) -> tuple[bytes, str]:
    """The bytes, and the version of the object that they are from."""
    from fsspec.asyn import sync

    async def read(s3: Any) -> tuple[bytes, str]:
        answer = await s3._call_s3("get_object", **address_of(url), **arguments)
        with contextlib.closing(answer["Body"]) as body:
            return await body.read(), version_of(answer.get("ETag", ""))

    found: tuple[bytes, str] = urls.request(url, lambda s3: sync(s3.loop, read, s3))
    return found


def head(url: str) -> dict[str, Any] | None:
    with contextlib.suppress(FileNotFoundError):
        return dict(call("head_object", url))
    return None


def version_of(etag: str) -> str:
    """Servers differ in which of their answers put an ETag in quotes."""
    return etag.strip('"')
