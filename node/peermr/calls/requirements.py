"""The packages of a connection's calls."""

from collections.abc import Iterable

from peermr.job.sharing.stored import Stored
from peermr.packages.requirements import Requirements
from peermr_protocol.records.spec import Packages


class CallRequirements:
    """Resolves them. With "client" they only grow, so that many functions share their workers."""

    def __init__(self, wanted: Requirements) -> None:
        self.modules: set[str] | None = set() if wanted.of_client else None
        """With "client", those that the calls have named so far. Any thread may add to them."""
        self._wanted = wanted or None
        self._latest: tuple[int, Packages | None] = -1, None  # with the number of modules

    def packages(self, stored: Iterable[Stored]) -> Packages | None:
        """The packages for a pickled call that refers to these values. Raises Refused."""
        if self._wanted is None:
            return None
        if self.modules is not None:
            self.modules.update(*(each.modules for each in stored))
        count, packages = self._latest
        if count != len(self.modules or ()):
            from peermr.packages.resolving import resolve

            named = set(self.modules or ())
            if (resolved := resolve(self._wanted, named)) != packages:
                packages = resolved
            self._latest = len(named), packages
        return packages

    def borrow(self, module: str) -> bool:
        """Whether a module that a result names, and the caller lacks, can now be imported."""
        if self._wanted is None:
            return False
        from peermr.packages.on_client import borrow

        return borrow(self._latest[1], module)
