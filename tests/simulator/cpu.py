"""Cores that the nodes share, for the faults that show only when computing takes time."""

from collections import deque

from tests.simulator.clock import Process

# What a real node spends on each, to the order of magnitude.
DIAL_SECONDS = 0.0005  # also when it is refused
HANDSHAKE_SECONDS = 0.0025  # at each end
MESSAGE_SECONDS = 0.0002
TICK_SECONDS = 0.0001

_TIME_SLICE_SECONDS = 0.003


class Cpu:
    """Each process does its work in order, and the processes take turns on the cores."""

    def __init__(self, clock, cores, slowness=1.0):
        self._after = Process(clock).after
        self._free_cores = cores
        self._slowness = slowness
        self._backlogs = {}  # by process, for as long as it has work
        self._ready = deque()

    def compute(self, process, seconds, action=None, *arguments):
        """Call the action once the process has spent this much more time on a core."""
        work = seconds * self._slowness, action, arguments
        if process in self._backlogs:
            self._backlogs[process].append(work)
        else:
            self._backlogs[process] = deque([work])
            self._ready.append(process)
            self._fill_cores()

    def keep_busy(self, process):
        """Have a process take every turn that it gets, as a worker in a long task does."""
        self.compute(process, _TIME_SLICE_SECONDS, self.keep_busy, process)

    def _fill_cores(self):
        while self._free_cores and self._ready:
            self._free_cores -= 1
            self._begin(self._ready.popleft(), 0.0)

    def _begin(self, process, used_seconds):
        seconds = self._backlogs[process][0][0]
        self._after(seconds, self._finish, process, used_seconds + seconds)

    def _finish(self, process, used_seconds):
        backlog = self._backlogs[process]
        if process.responsive:
            _, action, arguments = backlog.popleft()
            if action:
                action(*arguments)
        if not (backlog and process.alive):
            del self._backlogs[process]
        elif process.pauses:
            process.after(0.0, self._wake, process)
        elif used_seconds < _TIME_SLICE_SECONDS:
            self._begin(process, used_seconds)
            return
        else:
            self._ready.append(process)
        self._free_cores += 1
        self._fill_cores()

    def _wake(self, process):
        self._ready.append(process)
        self._fill_cores()
