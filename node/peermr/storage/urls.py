"""Requests to stores behind fsspec URLs. Credentials come from each machine's own environment."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from peermr.errors import Refused, shorten
from peermr.storage.files import describe_error
from peermr.storage.outages import NoAnswer, patiently
from peermr.storage.store_errors import NO_ANSWER

T = TypeVar("T")

S3_SCHEMES = ("s3", "s3a")
HTTP_SCHEMES = ("http", "https")

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_CREDENTIALS = re.compile(
    r"""  ://[^/\[]*:[^/]*@                        # user:password@
        | ://[^/\[:]*:(?!\d*/).*@                  # user:pass/word@
        | \A(https?|s3a?)://[^/]*@                 # a token in place of the user
        | \Ahttps?://.*[?&]([\w-]*(signature|credential|token|secret|password|api.?key)|sig|key)=
    """,
    re.VERBOSE | re.IGNORECASE,
)
# 409 is S3's answer to one of two conditional writes that meet, and means "try again".
_STATUSES_TO_REPEAT = {408, 409, 429, *range(500, 600)} - {501, 505, 507}
_S3_CODES_TO_REPEAT = {"RequestTimeout", "SlowDown", "InternalError"}
# A request that was damaged on its way. If that goes on, the store does not know its checksum.
_S3_CODES_FOR_DAMAGE = {"XAmzContentSHA256Mismatch", "BadDigest"}
_DAMAGED_TRIES = 3
_S3_CODES_FOR_FULL = {"QuotaExceeded", "InsufficientCapacity", "XMinioAdminBucketQuotaExceeded"}
# By name, because importing botocore and aiohttp for this would slow every other store's start.
_BROKEN_CONNECTION = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError"),
    *("ResponseParserError", "ClientConnectionError", "ClientPayloadError"),
}
_UNREACHABLE = {
    "ConnectionRefusedError",
    "gaierror",
    "ClientConnectorError",
    "EndpointConnectionError",
}
_UNTRUSTED = {"SSLCertVerificationError", "ClientSSLError", "SSLError"}


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def place_of(url: str) -> str:
    """The bucket or server."""
    return "/".join(url.split("/")[:3])


def without_file_scheme(path: str) -> str:
    return path.removeprefix("file://")


def has_credentials(url: str) -> bool:
    return _CREDENTIALS.search(url) is not None


def refuse_credentials(url: str) -> None:
    """A job's URLs are stored on every node and shown in its status, so they hold no secrets."""
    if has_credentials(url):
        raise Refused(
            f"a URL ({scheme_of(url)}://...) holds credentials, which every node would store; "
            "put them in each machine's environment instead"
        )


def request(url: str, action: Callable[[Any], T]) -> T:
    """Do something with the URL's file system, and again for as long as it gets no answer.

    Every error is an OSError. FileNotFoundError means that the store said so.
    """
    damaged = 0

    def once() -> T:
        nonlocal damaged
        try:
            return _with_any_credentials(url, action)
        except Exception as error:  # fsspec lets through whatever its drivers raise
            if (
                _s3_codes(error) & _S3_CODES_FOR_DAMAGE
                and (damaged := damaged + 1) < _DAMAGED_TRIES
            ):
                raise NoAnswer("the request arrived damaged") from error
            raise _as_os_error(error) from error

    return patiently(once, place_of(url))


def _with_any_credentials(url: str, action: Callable[[Any], T]) -> T:
    try:
        return action(file_system(url))
    except Exception as error:
        if type(error).__name__ != "NoCredentialsError":
            raise
    try:
        return action(file_system(url, anon=True))
    except PermissionError:
        raise PermissionError(
            errno.EACCES,
            "the bucket is not public, and this machine has no credentials; set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws configure`",
        ) from None


def file_system(url: str, **settings: Any) -> Any:
    """Looked up in fsspec's cache each time, because a client does not survive a fork."""
    import fsspec

    scheme = scheme_of(url)
    try:
        kind = fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        advice = "install peermr[s3]" if scheme in S3_SCHEMES else str(error)
        raise OSError(errno.ENOSYS, f"support for {scheme} is missing: {advice}") from None
    configured = fsspec.config.apply_config(kind, {})
    if scheme in S3_SCHEMES:
        # botocore's retries draw from `random`, which would change a seeded job's result.
        once = {"retries": {"total_max_attempts": 1}}
        settings["config_kwargs"] = {
            **_s3_defaults(),
            **configured.get("config_kwargs", {}),
            **once,
        }
    elif scheme in HTTP_SCHEMES:
        # A signed URL holds only as it was spelled.
        defaults = {"trust_env": True, "requote_redirect_url": False}
        settings["client_kwargs"] = {**defaults, **configured.get("client_kwargs", {})}
    # Not url_to_fs, which cuts a name at `::`. The listing cache would hide others' writes.
    system = kind(**kind._get_kwargs_from_urls(url), **settings, use_listings_cache=False)
    if scheme in S3_SCHEMES:
        system.retries = 1  # its own take a minute, however little patience the caller has
    return system


def _s3_defaults() -> dict[str, str]:
    """Many stores reject botocore's own checksums. s3_objects.py sends the one that all know."""
    from botocore.config import Config

    names = ("request_checksum_calculation", "response_checksum_validation")
    known = (name for name in names if name in Config.OPTION_DEFAULTS)
    return {name: os.environ.get(f"AWS_{name.upper()}", "when_required") for name in known}


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, however its library has wrapped it."""
    for cause in _causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            found = (getattr(cause, name, None) for name in ("status", "status_code", "code"))
            status = next(filter(None, found), None)
        if isinstance(status, int) and 100 <= status < 600:
            return status
    return None


def _as_os_error(error: Exception) -> OSError:
    causes = list(_causes(error))
    status, codes = status_of(error), _s3_codes(error)
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    text = shorten(describe_error(error), 300)
    if isinstance(error, NoAnswer):
        return NoAnswer(error.cause)
    if status == 507 or codes & _S3_CODES_FOR_FULL:
        return OSError(errno.ENOSPC, "the store is full")
    if status in _STATUSES_TO_REPEAT or codes & _S3_CODES_TO_REPEAT:
        seconds = _retry_after_seconds(error)
        asked = f", and it asks to be left for {seconds:,.0f} s" if seconds else ""
        return NoAnswer(f"HTTP status {status}{asked}", wait_seconds=seconds)
    if kinds & _BROKEN_CONNECTION and not kinds & _UNTRUSTED:
        return NoAnswer(text, is_unreachable=bool(kinds & _UNREACHABLE))
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return FileNotFoundError(errno.ENOENT, "not found" + (f" ({status})" if status else ""))
    if isinstance(error, PermissionError) or status in (401, 403):
        return PermissionError(errno.EACCES, text)
    # s3fs gives EIO for any refusal that it does not know, which must not pass for silence.
    code = getattr(error, "errno", None)
    return OSError(errno.EPROTO if code is None or code in NO_ANSWER else code, text)


def _s3_codes(error: Exception) -> set[str]:
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return {r.get("Error", {}).get("Code") for r in responses if isinstance(r, dict)}


def _retry_after_seconds(error: Exception) -> float:
    """What the answer's Retry-After asks for, as a number or as a date. Else 0."""
    from email.utils import mktime_tz, parsedate_tz

    for cause in _causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):
            headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
        else:
            headers = getattr(cause, "headers", None) or getattr(response, "headers", None)
        if headers and (asked := headers.get("retry-after", "").strip()):
            if asked.isdecimal():
                return float(asked)
            if until := parsedate_tz(asked):
                now = parsedate_tz(headers.get("date", ""))  # the server's clock may be wrong
                return max(0.0, mktime_tz(until) - (mktime_tz(now) if now else time.time()))
    return 0.0


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
