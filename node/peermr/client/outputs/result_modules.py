"""Where a result finds the classes of its values."""

from collections.abc import Iterator, Mapping
from types import ModuleType

from peermr_protocol.records.spec import Packages


class ResultModules(Mapping[str, ModuleType]):
    """The job's own modules. Asking for any other makes sure that the caller can import that."""

    def __init__(
        self, own: Mapping[str, ModuleType], packages: Packages | None, named: frozenset[str]
    ) -> None:
        self.named = named
        """All the modules that the job named, which a job that reads the result may need too."""
        self._own = own
        self._packages = packages

    def __getitem__(self, name: str) -> ModuleType:
        if self._packages is not None and name not in self._own:
            from peermr.packages.on_client import borrow

            borrow(self._packages, name)
        return self._own[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)
