"""The memory and GPUs that a node's workers hold.

The coordinator counts what running tasks hold. But a worker may keep a model between tasks, so it
holds its task's memory and GPUs until it has died, and idle ones must end to make room.
"""

from collections.abc import Iterable

from msgspec import Struct

from peermr.daemon.workers.worker_process import WorkerProcess
from peermr_protocol.records.spec import Needs


class _Holding(Struct):
    memory_bytes: int
    gpus: tuple[str, ...]


class Holdings:
    def __init__(self, memory_bytes: int, gpus: tuple[str, ...]) -> None:
        self._memory_bytes = memory_bytes
        self._gpus = gpus
        self._held: dict[WorkerProcess, _Holding] = {}

    def make_room(self, needs: Needs, idle: Iterable[WorkerProcess]) -> tuple[str, ...] | None:
        """Kill the first of the `idle` until a new worker fits, and return its GPUs.

        None if busy workers are in the way, as they are until they have been stopped.
        """
        candidates = [process for process in idle if process in self._held]
        while True:
            living = [held for process, held in self._held.items() if not process.killed]
            taken = {gpu for held in living for gpu in held.gpus}
            free = [gpu for gpu in self._gpus if gpu not in taken]
            spare_bytes = self._memory_bytes - sum(held.memory_bytes for held in living)
            if len(free) < needs.gpus:
                useful = (each for each in candidates if self._held[each].gpus)
            elif spare_bytes < needs.memory_bytes:
                useful = (each for each in candidates if self._held[each].memory_bytes)
            else:
                return tuple(free[: needs.gpus])
            if (unwanted := next((each for each in useful if not each.killed), None)) is None:
                return None
            unwanted.kill()

    def add(self, process: WorkerProcess, needs: Needs, gpus: tuple[str, ...]) -> None:
        if needs.memory_bytes or gpus:
            self._held[process] = _Holding(needs.memory_bytes, gpus)
            process.child.ended.add_done_callback(lambda _: self._held.pop(process))

    def dying_before(self, process: WorkerProcess) -> list[WorkerProcess]:
        """The killed workers that may still have what this one is to hold."""
        return [each for each in self._held if each.killed] if process in self._held else []
