"""Keeping any two calls from drawing the same random numbers.

A worker seeds its generators from the system when it loads code, and its calls draw from them in
turn. Only a call that seeds a shared generator could make later calls repeat each other. To seed
before every call would cost more than a light call does, so that is noticed and undone.
"""

import os
import pickle
import sys
from typing import Any

from peermr.job.variables.generators import controls, shared_generators


def new_seed() -> int:
    return int.from_bytes(os.urandom(16))


def seeded_anew(pickled_generator: bytes) -> Any:
    controls(generator := pickle.loads(pickled_generator)).seed(new_seed())
    return generator


class SharedSeeds:
    """The generators behind the functions of `random`, `numpy.random` and `torch`."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        shared = shared_generators()
        for generator in shared.values():
            controls(generator).seed(new_seed())
        self._modules = len(sys.modules)
        self._python: Any = shared["random"]
        self._numpy: Any = getattr(shared.get("numpy.random"), "_bit_generator", None)
        self._torch: Any = shared.get("torch")
        self._python.gauss()  # it keeps a spare, which `seed` drops
        self._spare = self._python.gauss_next
        self._torch_seed = self._torch and self._torch.initial_seed()

    def after_call(self) -> None:
        if (
            self._python.gauss_next is not self._spare
            or len(sys.modules) != self._modules  # it may have imported NumPy, and seeded that
            or (self._numpy is not None and self._numpy._seed_seq is None)  # as `seed` leaves it
            or (self._torch is not None and self._torch.initial_seed() != self._torch_seed)
        ):
            self.renew()
