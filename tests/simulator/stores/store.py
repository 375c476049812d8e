"""What the simulated disk and bucket share: each operation takes time, and may get no answer."""

import errno
import io
import os

from peermr.storage.output.staging import PartWriter
from peermr.storage.output.store import Stamp
from tests.simulator.clock import sleep, this_thread

TIMEOUT_SECONDS = 3.0  # at most, as a node's patience with one request


def error(code):
    return OSError(code, os.strerror(code))


class SimulatedStore:
    """Others may run, and the caller may die, before each operation."""

    def __init__(self, random, on_change):
        self._random = random.random
        self._on_change = on_change
        self.operation_seconds = 0.0005
        self.before_operation = None
        """Called with the operation's name, its path and the calling process."""
        self.outages = 0
        self.acts_when_silent = 0.0
        """The chance that an operation which gets no answer is done all the same."""
        self.is_full = False
        self.has_been_silent = self.has_been_full = False

    def peek(self, path):
        """A file's bytes, or a folder as a dict, or None."""
        raise NotImplementedError

    def _operate(self, operation, path, change=None):
        """Returns what the `change` does."""
        if self.before_operation:
            self.before_operation(operation, path, this_thread().process)
        sleep(self._random() * self.operation_seconds)
        if not self.outages:
            return change and change()
        self.has_been_silent = True
        sleep(self._random() * TIMEOUT_SECONDS / 2)
        try:
            if change and self._random() < self.acts_when_silent:
                change()
        except OSError:
            pass  # this answer is lost like any other
        sleep(self._random() * TIMEOUT_SECONDS / 2)
        raise error(errno.ETIMEDOUT)

    def _require_room(self, data):
        if self.is_full and data:
            self.has_been_full = True
            raise error(errno.ENOSPC)

    def read(self, path):
        self._operate("read", path)
        return self.peek(path)

    def names(self, folder):
        self._operate("names", folder)
        return list(found) if isinstance(found := self.peek(folder), dict) else []

    def stamps(self, folder, names):
        self._operate("stamps", folder)
        files = self.peek(folder) or {}
        return {name: Stamp(len(files[name]), files[name].hex()) for name in names if name in files}

    def each(self, action, items):
        return list(map(action, items))

    def is_shared_with(self, host, path):
        return True

    def sync_folder(self, path):
        """The store itself never loses power."""

    def create_part(self, name, path):
        return _PartWriter(name, path, self)

    def put_part(self, path, data):
        """In one step, and in place of an earlier download of the same part."""
        self._operate("create", path, lambda: self._write(path, data))

    def open(self, path, size):
        if (data := self.read(path)) is None:
            raise error(errno.ENOENT)
        return io.BytesIO(data)


class _PartWriter(PartWriter):
    def __init__(self, name, path, store):
        super().__init__(name, path)
        self._store = store
        self._data = b""

    def _append(self, data):
        self._data += data

    def _seal(self):
        self._store.put_part(self._place, self._data)
        self._version = self._data.hex()
        return ()

    def _discard(self):
        self._data = b""
