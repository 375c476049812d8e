"""The random generators of `random`, NumPy and torch, each behind the same four functions."""

import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple


class Controls(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    draw: Callable[[], int]
    seed: Callable[[int], object]


def shared_generators() -> dict[str, Any]:
    """The generators behind the functions of `random`, `numpy.random` and `torch`, by module."""
    found = {"random": vars(random)["_inst"]}
    if legacy := sys.modules.get("numpy.random.mtrand"):
        found["numpy.random"] = legacy._rand
    if default := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = default
    return found


def draw_shared_seeds() -> dict[str, int]:
    """Seeds with which the caller's shared generators go on in a job that it starts."""
    return {name: controls(g).draw() % (1 << 63) for name, g in shared_generators().items()}


def advance(value: object) -> None:
    """Draw from a generator that is about to be copied into a job, so that two jobs differ."""
    if kind := generator_kind(type(value)):
        kind(value).draw()


def controls(generator: object) -> Controls:
    kind = generator_kind(type(generator))
    assert kind is not None
    return kind(generator)


def generator_kind(kind: type) -> Callable[[Any], Controls] | None:
    if issubclass(kind, random.Random):
        # A subclass with a generator of its own, as SystemRandom is, has no state that we know.
        return _python if kind.random is random.Random.random else None
    if kind is getattr(sys.modules.get("torch"), "Generator", None):
        return _torch
    numpy = sys.modules.get("numpy.random")
    if issubclass(kind, getattr(numpy, "RandomState", ())):
        return _random_state
    return _bit_generator if issubclass(kind, getattr(numpy, "BitGenerator", ())) else None


def _python(g: Any) -> Controls:
    return Controls(g.getstate, g.setstate, partial(g.getrandbits, 128), g.seed)


def _bit_generator(g: Any) -> Controls:
    """The controls of a NumPy Generator's state. It seeds by `__init__`, which `spawn` needs."""

    def draw() -> int:
        return sum(int(g.random_raw()) << 64 * n for n in range(4))

    return Controls(g.__getstate__, g.__setstate__, draw, g.__init__)


def _random_state(g: Any) -> Controls:
    def seed(number: int) -> None:
        g._bit_generator.__init__(number)
        g.__setstate__({**g.get_state(legacy=False), "has_gauss": 0, "gauss": 0.0})  # its spare

    return Controls(g.__getstate__, g.__setstate__, lambda: int.from_bytes(g.bytes(16)), seed)


def _torch(g: Any) -> Controls:
    def draw() -> int:
        return int(sys.modules["torch"].randint(1 << 62, (), generator=g, device=g.device))

    # It uses only the lowest 32 bits of a seed.
    return Controls(
        g.get_state, g.set_state, draw, lambda n: g.manual_seed((n + (n >> 32)) % 2**32)
    )
