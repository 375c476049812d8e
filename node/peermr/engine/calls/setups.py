"""Loading a setup in a worker: the user's definitions, and then the executor's initializer."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from peermr.engine.calls import forms
from peermr.engine.calls.awaiting import result_of
from peermr.engine.calls.forms import PackedSetup
from peermr.engine.calls.seeding import new_seed
from peermr.engine.lifetimes import lasting
from peermr.engine.lifetimes.randomness import Generators
from peermr.engine.warm import origins
from peermr.engine.working_folder import write_code
from peermr.errors import BlockUnavailable
from peermr.job.environment import Environment, applied
from peermr.job.loading import code_in_place
from peermr.job.scopes import running
from peermr.job.task_info import TaskInfo
from peermr.job.travel.finder import forget_loads
from peermr.job.travel.params import PackedParams
from peermr.job.travel.pickled_code import unpickle_code
from peermr.storage.folders import sees_folder


class InitializerError(Exception):
    """The executor's initializer has raised the error that is this one's cause."""


class LoadedSetup:
    """The setup that a worker has loaded. A later one of its lineage only adds to it."""

    def __init__(self, scratch: Path, slot: int, environment: Environment) -> None:
        self._scratch, self._slot, self._environment = scratch, slot, environment
        self._setup: PackedSetup | None = None
        self._unload, self._seeded = ExitStack(), ExitStack()
        self._generators = Generators()

    def covers(self, setup: PackedSetup) -> bool:
        return self._is_kin_of(setup) and setup.generation <= self._generation

    def load(self, setup: PackedSetup) -> None:
        try:
            if self._is_kin_of(setup):
                assert self._setup is not None
                self._add(setup.code.files[setup.code.entry], self._setup.modules)
            else:
                self.close()
                self._load_afresh(setup)
            self._seed(setup)
        except BaseException:
            self.close()
            raise
        self._setup, self._generation = setup, setup.generation

    def close(self) -> None:
        self._setup, self._generators = None, Generators()
        forms.definitions.clear()
        self._seeded.close()
        self._unload.close()

    def _is_kin_of(self, setup: PackedSetup) -> bool:
        return self._setup is not None and self._setup.lineage == setup.lineage

    def _load_afresh(self, setup: PackedSetup) -> None:
        code, folder = setup.code, self._scratch / "working" / "job"
        if code.folder and not sees_folder(code.folder, may_have_restarted=True):
            code = replace(code, folder=None)
        forget_loads()
        origins.take_away()
        write_code(code, folder)
        enter, generators = self._unload.enter_context, self._generators
        enter(applied(setup.environment | self._environment))
        self._unload.callback(setattr, sys, "argv", sys.argv)
        sys.argv = [os.fsdecode(each) for each in setup.argv]
        enter(lasting.while_loaded(generators))
        self._entry = entry = enter(
            code_in_place(code, PackedParams({}, {}), folder, self._slot, generators.importing)
        )
        enter(running(TaskInfo(slot=self._slot)))
        forms.definitions.update(unpickle_code(entry, self._unload))
        if setup.initializer is not None:
            function, args, _ = forms.unpickled(setup.initializer)
            self._seed(setup)
            try:
                result_of(function(*args))
            except BlockUnavailable:
                raise
            except BaseException as error:
                raise InitializerError from error
        for added in setup.added:
            self._add(added, setup.modules)

    def _add(self, data: bytes, own: tuple[str, ...]) -> None:
        """Take in more definitions. What the initializer and earlier calls have set stays."""
        (entry := self._entry).unlink()  # processes that calls spawn read it too
        entry.write_bytes(data)
        modules = [sys.modules[name] for name in own if name in sys.modules]
        values = [*forms.definitions.values(), *(v for m in modules for v in vars(m).values())]
        classes = [each for each in values if isinstance(each, type) and each.__module__ in own]
        before: list[tuple[Any, dict[str, Any]]] = [(e, dict(vars(e))) for e in modules + classes]
        forms.definitions.update(unpickle_code(entry, self._unload) | forms.definitions)
        for holder, attributes in before:
            assign = type.__setattr__ if isinstance(holder, type) else setattr
            for name, value in attributes.items():
                if vars(holder).get(name) is not value:
                    assign(holder, name, value)

    def _seed(self, setup: PackedSetup) -> None:
        """Seed the generators among the user's globals, of which every worker has a copy."""
        self._seeded.close()
        self._generators.add([*forms.definitions.values(), *map(sys.modules.get, setup.modules)])
        self._seeded.enter_context(self._generators.in_task(new_seed()))
