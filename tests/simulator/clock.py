"""Simulated time, and processes that can be paused or killed between any two of their steps."""

import heapq
import itertools

import greenlet

# Far more than any story needs. Without it, a livelock would fill the memory and name no seed.
MAX_STEPS = 200_000


class Clock:
    def __init__(self, random):
        self.now = 0.0
        self.random = random
        self.steps = 0
        self.max_steps = MAX_STEPS
        self._queue = []
        self._order = itertools.count()
        self._threads = []

    def after(self, seconds, process, action, *arguments):
        entry = self.now + seconds, next(self._order), process, action, arguments
        heapq.heappush(self._queue, entry)

    def run_to(self, moment):
        queue = self._queue
        while queue and queue[0][0] <= moment:
            self.now, _, process, action, arguments = heapq.heappop(queue)
            if process.pauses:
                process.overdue.append((action, arguments))
            elif process.alive:
                self.steps += 1
                assert self.steps < self.max_steps, "the cluster is busy without end"
                action(*arguments)
        self.now = moment

    def spawn(self, process, action, *arguments):
        self._threads.append(Thread(process, lambda: action(*arguments)))
        return self._threads[-1]

    def close(self):
        """The garbage collector cannot see into a suspended thread, so unwind them all."""
        for thread in self._threads:
            if thread:
                thread.throw()


class Process:
    def __init__(self, clock):
        self.clock = clock
        self.alive = True
        self.pauses = 0
        self.overdue = []

    @property
    def responsive(self):
        return self.alive and not self.pauses

    def after(self, seconds, action, *arguments):
        self.clock.after(seconds, self, action, *arguments)

    def spawn(self, action, *arguments):
        return self.clock.spawn(self, action, *arguments)

    def kill(self):
        self.alive = False

    def pause(self):
        self.pauses += 1

    def resume(self):
        """What fell due meanwhile then happens at once, in any order."""
        self.pauses = max(self.pauses - 1, 0)
        if not self.pauses:
            overdue, self.overdue = self.overdue, []
            for action, arguments in overdue:
                self.after(self.clock.random.random() * 0.001, action, *arguments)


class Thread(greenlet.greenlet):
    """Plain blocking code in a process. Others run only while it sleeps."""

    def __init__(self, process, action):
        super().__init__(action)
        self.process = process
        self._nap = 0
        self._cancelled = False
        process.after(0.0, self._continue, 0)

    def cancel(self):
        """Like SIGKILL: it never takes another step, and cleans nothing up."""
        self._cancelled = True

    def wake(self):
        self.process.after(0.0, self._continue, self._nap)

    def sleep(self, seconds):
        self._nap += 1
        self.process.after(seconds, self._continue, self._nap)
        self.parent.switch()

    def _continue(self, nap):
        if nap == self._nap and not self._cancelled and not self.dead:
            self.parent = greenlet.getcurrent()
            self.switch()


this_thread = greenlet.getcurrent


def sleep(seconds):
    this_thread().sleep(seconds)
