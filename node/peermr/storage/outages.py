"""Waiting for a store that does not answer.

A request is repeated until the caller's patience is used up. That is long by default, and brief
wherever a coordinator or a following client does the waiting instead. The libraries behind URLs
cannot be given a time to try for, only a number of tries, and some have no such setting at all.
"""

import errno
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from peermr.storage.store_errors import StoreUnavailable
from peermr_protocol import timing

T = TypeVar("T")

BRIEF_SECONDS = 5.0
FIRST_PAUSE_SECONDS = 0.1
MAX_PAUSE_SECONDS = 4.0
# A store that has never answered, and cannot even be connected to, is most likely misspelled.
_FIRST_CONTACT_SECONDS = 2.0
_WARN_AFTER_SECONDS = 3.0

_patience_seconds: ContextVar[float | None] = ContextVar("patience_seconds", default=None)
# How long a store may keep the caller waiting by asking for it, if that is more than the patience.
_asked_wait_seconds = ContextVar("asked_wait_seconds", default=0.0)
_is_first_contact = ContextVar("is_first_contact", default=False)
_places_that_answered: set[str] = set()
_not_before: dict[str, float] = {}  # by place, the monotonic time that it has asked to wait for
_jitter = random.SystemRandom()  # the shared generator is the job's, and may be seeded


class NoAnswer(OSError):
    """One request that is worth repeating."""

    def __init__(
        self, cause: str, *, is_unreachable: bool = False, wait_seconds: float = 0.0
    ) -> None:
        super().__init__(errno.ETIMEDOUT, f"the store does not answer ({cause})")
        self.cause = cause
        self.is_unreachable = is_unreachable
        self.wait_seconds = wait_seconds  # what the store has asked for, with Retry-After


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def brief_patience() -> AbstractContextManager[None]:
    return _setting(_patience_seconds, BRIEF_SECONDS)


@contextmanager
def task_patience(task_timeout_seconds: float | None) -> Iterator[None]:
    """Give up soon, and well before the task would be blamed for taking too long.

    But wait when a store asks for that, since the task's next attempt would not know of it.
    """
    limit_seconds = min(timing.STORE_PATIENCE_SECONDS, (task_timeout_seconds or math.inf) / 4)
    with (
        _setting(_patience_seconds, min(BRIEF_SECONDS, limit_seconds)),
        _setting(_asked_wait_seconds, limit_seconds),
    ):
        yield


def first_contact() -> AbstractContextManager[None]:
    """For a job's first look at a store, where a wrong address should be refused soon."""
    return _setting(_is_first_contact, True)


def patiently(action: Callable[[], T], place: str = "") -> T:
    """Repeat an action while its store does not answer. `place` is the bucket or server."""
    started, pause_seconds = time.monotonic(), FIRST_PAUSE_SECONDS
    limit_seconds = _patience_seconds.get() or timing.STORE_PATIENCE_SECONDS
    has_warned = _patience_seconds.get() is not None or not place
    while True:
        try:
            if (left_seconds := _not_before.get(place, 0.0) - time.monotonic()) > 0:
                raise NoAnswer("it has asked for a pause", wait_seconds=left_seconds)
            result = action()
        except (NoAnswer, StoreUnavailable) as error:
            waited_seconds = time.monotonic() - started
            if waited_seconds >= _FIRST_CONTACT_SECONDS and _looks_misspelled(error, place):
                assert isinstance(error, NoAnswer)
                raise OSError(errno.ECONNREFUSED, error.cause) from error
            # A step whose own request has just used up the patience must not get it again.
            margin_seconds = pause_seconds if isinstance(error, NoAnswer) else MAX_PAUSE_SECONDS
            if asked_seconds := error.wait_seconds if isinstance(error, NoAnswer) else 0.0:
                if place and asked_seconds <= timing.STORE_PATIENCE_SECONDS:
                    _not_before[place] = time.monotonic() + asked_seconds
                if waited_seconds + asked_seconds > max(limit_seconds, _asked_wait_seconds.get()):
                    raise
            elif waited_seconds + margin_seconds > limit_seconds:
                raise
            if waited_seconds + asked_seconds > _WARN_AFTER_SECONDS and not has_warned:
                has_warned = True
                _warn(f"{place}: {getattr(error, 'strerror', error)}", limit_seconds)
            time.sleep(asked_seconds + pause_seconds * _jitter.uniform(0.5, 1))
            pause_seconds = min(2 * pause_seconds, MAX_PAUSE_SECONDS)
        else:
            _places_that_answered.add(place)
            return result


def _looks_misspelled(error: Exception, place: str) -> bool:
    is_unreachable = isinstance(error, NoAnswer) and error.is_unreachable
    return is_unreachable and _is_first_contact.get() and place not in _places_that_answered


def _warn(trouble: str, limit_seconds: float) -> None:
    import logging

    logging.getLogger("peermr").warning("%s; trying for up to %.0f s", trouble, limit_seconds)
