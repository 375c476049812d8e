"""Making setups: the user's definitions, packed as a job's functions are.

A setup has the definitions of recent calls, and not only those of the next. So a worker need not
load code again, or run an initializer again, when calls of several functions take turns.
"""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from peermr.calls.payloads import Definitions, Payload
from peermr.calls.requirements import CallRequirements
from peermr.calls.snapshots import Snapshot
from peermr.engine.calls.forms import PackedSetup
from peermr.errors import PeermrWarning
from peermr.job.environment import read_environment
from peermr.job.sharing.process_objects import reduce_process_object, reduce_shared_array
from peermr.job.sharing.stored import Stored, collecting
from peermr.job.travel.class_names import Names, has_its_name
from peermr.job.travel.libraries import only_libraries, own_top_names
from peermr.job.travel.modules import is_reserved
from peermr.job.travel.named_modules import naming_modules
from peermr.job.travel.packing import (
    add_packages,
    pack_pickled,
    packages_left_behind,
    with_large_files,
)
from peermr.job.travel.pickled import UNPICKLABLE, JobPickler
from peermr.job.travel.pickled_code import pickle_code
from peermr.storage.folders import pin_folder
from peermr_protocol import wire
from peermr_protocol.calls.queue import Setup
from peermr_protocol.records.spec import Code, Folder, Needs, Packages

IsSeen = Callable[[Folder], bool]

# Whatever a setup carries over is packed again with each new definition.
_MAX_CARRIED = 64
_MAX_CARRIED_SECONDS = 0.005  # of checking, unless that saves running an initializer again
_SLOW_CHECK_SECONDS = 0.001
_WARN_AFTER_SECONDS = 2.0


@dataclass(eq=False)
class ClientsSetup:
    """A setup, with what its client keeps for as long as a call uses it."""

    packed: PackedSetup
    data: bytes
    folder: str
    definitions: Definitions
    snapshots: dict[int, Snapshot]  # one for each of those
    stored: list[Stored]
    renamed: Names  # the classes and functions that have a name only in a worker
    requirements: CallRequirements
    is_new: bool = True

    @cached_property
    def perishable(self) -> set[int]:
        """Its definitions that load only while a file or a manager lasts.

        It serves only calls that need all of these, so that no other call fails for them.
        """
        return {number for number, each in self.snapshots.items() if each.is_perishable}

    def for_link(self, libraries: Iterable[str], needs: Needs, packages: Packages | None) -> Setup:
        """The setup as the link takes it. The link times and batches each one's calls apart.

        A new worker is forked with the code's libraries and these already imported.
        """
        code, name = self.packed.code, f"{self.packed.lineage}-{self.packed.generation}"
        names = [*(name for name in list(libraries) if not is_reserved(name)), *code.libraries]
        code = replace(code, libraries=tuple(dict.fromkeys(names)), packages=packages)
        setup = Setup(name, self.data, only_libraries(code), needs)
        setup.is_new, self.is_new = self.is_new, False
        return setup


class Setups:
    """Gives calls their setups, on any thread."""

    def __init__(
        self, is_seen: IsSeen, requirements: CallRequirements, initializer: Payload | None = None
    ) -> None:
        self._is_seen = is_seen
        self._requirements = requirements
        self._initializer = initializer
        self._always = initializer.definitions if initializer else {}
        self._environment = read_environment(None)
        self._latest: ClientsSetup | None = None
        self._lock = threading.RLock()
        self._slow_seconds = 0.0

    def apart(self, initializer: Payload | None) -> "Setups":
        """Setups for one executor, so that its calls find nothing that others left in globals."""
        return Setups(self._is_seen, self._requirements, initializer)

    def having(self, needed: Definitions) -> ClientsSetup:
        """A setup with these definitions as they are now."""
        if self._always:
            needed = self._always | needed
        if (latest := self._latest) is not None and self._is_current(latest, needed):
            return latest
        with self._lock:
            if self._latest is latest or not self._is_current(self._latest, needed):
                self._latest = self._next(self._latest, needed)
            assert self._latest is not None
            return self._latest

    def adding(self, setup: ClientsSetup, needed: Definitions) -> ClientsSetup:
        """Like `having`, but the definitions that `setup` has stay as they are there."""
        fresh = self.having(needed)
        if fresh.packed.lineage == setup.packed.lineage:
            return fresh
        old, new = setup.packed, fresh.packed
        packed = replace(
            new,
            code=replace(new.code, files=new.code.files | _entry_of(old.code)),
            lineage=os.urandom(8).hex(),
            modules=tuple(dict.fromkeys(old.modules + new.modules)),
            added=(*old.added, new.code.files[new.code.entry]),
        )
        definitions, stored = fresh.definitions | setup.definitions, fresh.stored + setup.stored
        renamed = fresh.renamed | setup.renamed
        return ClientsSetup(
            packed, wire.pack(packed), "", definitions, {}, stored, renamed, self._requirements
        )

    def _is_current(self, setup: ClientsSetup | None, needed: Definitions) -> bool:
        if setup is None or setup.folder != os.getcwd() or not setup.perishable <= needed.keys():
            return False
        for number in needed:
            if (snapshot := setup.snapshots.get(number)) is None or not snapshot.is_current():
                return False
            if snapshot.seconds > _SLOW_CHECK_SECONDS:
                self._note_slow_check(needed[number], snapshot.seconds)
        return True

    def _next(self, last: ClientsSetup | None, needed: Definitions) -> ClientsSetup:
        if last is not None and not self._can_carry_over(last, needed):
            last = None
        definitions = (last.definitions if last else {}) | needed
        # Before they are pickled, so that a change by another thread shows at the next call.
        snapshots = dict(last.snapshots) if last else {}
        snapshots |= {n: Snapshot(each) for n, each in needed.items() if n not in snapshots}
        folder = os.getcwd()
        with collecting() as stored, naming_modules() as named:
            try:
                pickled = pickle_code(definitions, (), _SetupPickler)
            except UNPICKLABLE as error:
                error.add_note(
                    "The call's function, or a global that it uses, cannot be pickled. Make such "
                    "an object in the function, or in one that is marked peermr.per_worker."
                )
                raise
            code = self._with_files(*pack_pickled(pickled))
        lineage, generation = os.urandom(8).hex(), 0
        if (
            last is not None
            and _beside_entry(last.packed.code) == _beside_entry(code)
            and pickled.modules <= set(code.stand_ins)  # whose globals all come from the client
            and self._can_carry_over(last, needed)  # even now, whatever other threads have done
        ):
            lineage, generation = last.packed.lineage, last.packed.generation + 1
        modules = ("__main__", *sorted(pickled.modules))
        initializer = self._initializer.data if self._initializer else None
        argv = tuple(os.fsencode(str(each)) for each in sys.argv)
        packed = PackedSetup(
            code, lineage, generation, modules, initializer, self._environment, argv
        )
        stored = [*stored, *(self._initializer.stored if self._initializer else ())]
        if (wanted := self._requirements.modules) is not None:
            own = own_top_names(code)
            wanted.update([name for name in named if name.partition(".")[0] not in own])
            wanted.update(*(each.modules for each in stored))
        renamed = {name: each for name, each in pickled.names.items() if not has_its_name(each)}
        return ClientsSetup(
            packed,
            wire.pack(packed),
            folder,
            definitions,
            snapshots,
            stored,
            renamed,
            self._requirements,
        )

    def _with_files(self, code: Code, large: dict[str, Path]) -> Code:
        """The code with the data files of the user's packages, unless the nodes can see those."""
        packages = packages_left_behind(code).items()
        unseen = [name for name, path in packages if not self._is_seen(pin_folder(path))]
        code, more = add_packages(code, unseen)
        return with_large_files(code, large | more)

    def _can_carry_over(self, last: ClientsSetup, needed: Definitions) -> bool:
        others = [each for number, each in last.snapshots.items() if number not in needed]
        is_light = sum(each.seconds for each in others) < _MAX_CARRIED_SECONDS
        return (
            len(others) < _MAX_CARRIED
            and (is_light or self._initializer is not None)
            and last.folder == os.getcwd()
            and last.perishable <= needed.keys()
            and all(each.is_current() for each in last.snapshots.values())
        )

    def _note_slow_check(self, definition: object, seconds: float) -> None:
        before, self._slow_seconds = self._slow_seconds, self._slow_seconds + seconds
        if before < _WARN_AFTER_SECONDS <= self._slow_seconds:
            text = (
                f"each call that is submitted takes {seconds * 1000:.0f} ms to see whether the "
                f"globals of {getattr(definition, '__name__', 'its function')} have changed; give "
                "a large one to cluster.share, or use map or imap, which look once"
            )
            warnings.warn(text, PeermrWarning, stacklevel=6)


class _SetupPickler(JobPickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = reduce_shared_array(value) or reduce_process_object(value)
        return reduced or super().reducer_override(value)


def _entry_of(code: Code) -> dict[str, bytes]:
    return {code.entry: code.files[code.entry]}


def _beside_entry(code: Code) -> object:
    return code.files | {code.entry: b""}
