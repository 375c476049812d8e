"""One life of a machine's builds. What they have made is in its folder, and outlasts a restart."""

from peermr_protocol import events
from peermr_protocol.records.messages import BuildState
from peermr_protocol.records.spec import Packages

NO_INDEX = "the index does not answer"
LINGER_SECONDS = 3.0


def packages(name):
    return Packages((f"{name}==1.0",)) if name else None


class SimulatedBuilds:
    def __init__(self, machine):
        self._machine = machine
        self.wanted = {}  # by id
        self.has_failed = False
        self._under_way = {}  # by packages: a mark of its own for each try

    def perform(self, effect):
        machine = self._machine
        if isinstance(effect, events.DropBuild):
            machine.process.after(LINGER_SECONDS, self._stop, self.wanted.pop(effect.id))
            return
        assert effect.id not in self.wanted and machine.slots
        self.wanted[effect.id] = wanted = effect.packages
        if wanted in machine.folder.environments:
            self._tell(effect.id, "built")
            return
        self._tell(effect.id, "building")
        if wanted not in self._under_way:
            self._under_way[wanted] = mark = object()
            machine.builds_begun += 1
            machine.process.after(machine.build_seconds, self._end, wanted, mark)

    def _stop(self, unwanted):
        if unwanted not in self.wanted.values():
            self._under_way.pop(unwanted, None)

    def _end(self, built, mark):
        if self._under_way.get(built) is not mark:
            return
        del self._under_way[built]
        state = ("built",) if self._machine.has_index else ("failed", NO_INDEX)
        if self._machine.has_index:
            self._machine.folder.environments.add(built)
        else:
            self.has_failed = True
        for id in [id for id, each in self.wanted.items() if each == built]:
            self._tell(id, *state)

    def _tell(self, id, *state):
        changed = events.BuildChanged(BuildState(id, *state))
        self._machine.process.after(0.0, self._machine.feed, changed)
