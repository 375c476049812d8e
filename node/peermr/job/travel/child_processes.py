"""Letting a task's `multiprocessing` children find the job's functions, though they are not forked.

Such a child runs the module that `__main__.__spec__` names. In a worker that is this module, which
loads the job as the worker did.
"""

import os
import sys
from contextlib import ExitStack, nullcontext
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from msgspec.structs import replace

from peermr.job.travel.params import PackedParams
from peermr.storage.files import unique_name
from peermr_protocol import wire
from peermr_protocol.records.spec import Code

NOTE_FOR_CHILDREN = ".peermr-for-children"

_Loading = tuple[Code, PackedParams, str, int]


class MainSpec(ModuleSpec):
    """Leaves a note for children once it is asked for its name, which most jobs never cause."""

    def __init__(
        self, main: ModuleType, code: Code, packed: PackedParams, folder: Path, slot: int
    ) -> None:
        super().__init__(__name__, None)
        self._main = main
        self._loading = code, packed, folder, slot

    @property
    def parent(self) -> str:
        return self._main.__package__ or ""

    @property
    def name(self) -> str:
        code, packed, folder, slot = self._loading
        if not (note := (folder / code.entry).with_name(NOTE_FOR_CHILDREN)).exists():
            draft = note.with_suffix(f".{unique_name()}")
            draft.write_bytes(wire.pack((replace(code, files={}), packed, str(folder), slot)))
            draft.replace(note)
        return __name__

    @name.setter
    def name(self, name: str) -> None:
        pass


def _load_the_job() -> ExitStack:
    from peermr.job.loading import code_in_place, run_entry

    note = next(filter(Path.exists, (Path(entry, NOTE_FOR_CHILDREN) for entry in sys.path)))
    loading: _Loading = wire.unpack(note.read_bytes(), _Loading)
    code, packed, folder, slot = loading
    loaded, working_folder = ExitStack(), os.getcwd()
    in_place = code_in_place(code, packed, Path(folder), slot, lambda module: nullcontext())
    run_entry(code, packed, loaded.enter_context(in_place), slot, loaded)
    os.chdir(working_folder)
    return loaded


if __name__ == "__mp_main__":
    _for_good = _load_the_job()
    globals().update(vars(sys.modules["__main__"]))  # the child's `__main__` is a copy of these
