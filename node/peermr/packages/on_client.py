"""A job's environment on its client: to import the job file in, and to read results with."""

import importlib.util
import site
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from peermr.errors import NodeError, Refused
from peermr.packages import entering
from peermr.packages.building import PackageEnvironment
from peermr_protocol.records.spec import Packages

# What the command imports only later, and must then get from where it got the rest.
_PEERMRS_OWN = (
    *("aiohttp", "backports", "click", "cloudpickle", "cryptography", "fsspec", "lz4", "msgpack"),
    *("psutil", "rich", "uvloop", "zlib_ng"),
)

_for_good = ExitStack()  # holds the environments that this process imports from
_borrowed: set[Packages] = set()
_lock = threading.Lock()


@contextmanager
def site_for(
    packages: Packages | None, on_building: Callable[[], object] | None = None
) -> Iterator[str]:
    """The folder to enter, if there is any. Raises Refused."""
    if packages is None:
        yield ""
        return
    with closing(environment := PackageEnvironment(packages)):
        try:
            environment.open(on_building)
        except NodeError as error:
            raise Refused(str(error)) from None
        yield environment.site


def enter_for_good(packages: Packages | None) -> bool:
    """Enter the job's environment in this process. False if that takes a new one."""
    folder = _for_good.enter_context(site_for(packages))
    if folder and entering.can_enter(folder, _PEERMRS_OWN):
        entering.enter(folder)
        return True
    if folder:
        site.addsitedir(folder)  # last, for what planning needs and this Python lacks
    return not folder


def borrow(packages: Packages | None, module: str) -> bool:
    """If a result names a module that the caller lacks, let it import that from the job's packages.

    They come last on the import path, so whatever the caller has stays as it is. Returns whether
    there is anything new to import.
    """
    top = module.partition(".")[0]
    if packages is None or top in sys.modules or packages in _borrowed:
        return False
    with _lock:
        if not top or importlib.util.find_spec(top):
            return False
        with ExitStack() as held:
            folder = held.enter_context(site_for(packages))
            if folder and top in entering.modules_in(folder):
                site.addsitedir(folder)
                _for_good.enter_context(held.pop_all())
                _borrowed.add(packages)
        return packages in _borrowed
