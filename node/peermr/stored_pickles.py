"""Reading the pickles that users have stored: a ledger's jobs, and `records` files.

A pickle finds a class or function by its module's name. Most of peermr's name the package itself,
so they outlast any move. Earlier releases also named modules that have moved since.
"""

import importlib
import pickle
from types import ModuleType
from typing import Any

_MOVED = {
    "peermr.engine.context": "peermr",
    "peermr.engine.job": "peermr",
    "peermr.job.pickled": "peermr.job.travel.pickled",
}


class StoredUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> Any:
        if module.startswith("cloudpickle") and name == "subimport":
            return _import_if_still_there
        return super().find_class(_MOVED.get(module, module), name)


def _import_if_still_there(name: str) -> ModuleType | None:
    """cloudpickle lists the submodules that a function might use, guessing from its names.

    So one that uses `peermr`, `x.engine` and `x.job` asks for `peermr.engine.job`, to no purpose.
    """
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("peermr."):
            return None
        raise
