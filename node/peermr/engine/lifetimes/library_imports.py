"""Running something around the import of a library, which a worker does only once."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from peermr.job.tracebacks import is_library
from peermr.job.travel.modules import is_reserved

Around = Callable[[ModuleType], AbstractContextManager[object]]


@contextmanager
def around_imports(around: Around, also: Callable[[str], bool] = lambda _: False) -> Iterator[None]:
    """Enter `around` for each outermost import of a library, and for each that `also` names."""
    sys.meta_path.insert(0, finder := _Finder(around, also))
    try:
        yield
    finally:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)


class _Finder(threading.local):
    def __init__(self, around: Around, also: Callable[[str], bool]) -> None:
        self._around = around
        self._also = also
        self._depth = 0
        self._is_asking = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._is_asking or (self._depth and not self._also(name)):
            return None
        self._is_asking = True
        try:
            others = (each for each in list(sys.meta_path) if hasattr(each, "find_spec"))
            spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        finally:
            self._is_asking = False
        # Any other loader may serve several modules.
        if spec is None or getattr(spec.loader, "path", None) != (spec.origin or ""):
            return spec
        if is_reserved(name) or is_library(str(spec.origin)) or self._also(name):
            self._wrap(spec.loader)
        return spec

    def _wrap(self, loader: Any) -> None:
        inner = loader.exec_module

        def execute(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            self._depth += 1
            try:
                with self._around(module):
                    inner(module)
            finally:
                self._depth -= 1

        loader.exec_module = execute
