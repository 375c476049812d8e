"""A shared file system in memory. Others may run, and the caller may die, before each operation."""

import errno
import io
import os

from peermr.storage.output.staging import PartWriter
from peermr.storage.output.store import Stamp
from tests.simulator.clock import sleep, this_thread


def _error(code):
    return OSError(code, os.strerror(code))


class MemoryDisk:
    """A folder is a dict, and a file is its bytes."""

    def __init__(self, random, on_change):
        self._random = random.random
        self._on_change = on_change
        self._root = {}
        self.operation_seconds = 0.0005
        self.before_operation = None
        """Called with the operation's name, its path and the calling process."""

    def peek(self, path):
        found = self._root
        for name in path.split("/"):
            if name:
                found = found.get(name) if isinstance(found, dict) else None
        return found

    def _turn(self, operation, path):
        if self.before_operation:
            self.before_operation(operation, path, this_thread().process)
        sleep(self._random() * self.operation_seconds)

    def _place(self, path):
        parent, _, name = path.rpartition("/")
        folder = self.peek(parent)
        if not isinstance(folder, dict):
            raise _error(errno.ENOENT)
        return folder, name

    def _add(self, path, entry, *, exclusive):
        folder, name = self._place(path)
        if exclusive and name in folder:
            raise _error(errno.EEXIST)
        folder[name] = entry
        self._on_change(path)

    def read(self, path):
        self._turn("read", path)
        return self.peek(path)

    def write(self, path, data, *, sync):
        for written in (data[: len(data) // 2], data):
            self._turn("write", path)
            self._add(path, written, exclusive=False)

    def create(self, path, data):
        self._turn("create", path)
        if self.peek(path) is None:
            self._add(path, data, exclusive=True)

    def names(self, folder):
        self._turn("names", folder)
        return list(self.peek(folder) or ())

    def size(self, path):
        self._turn("size", path)
        return None if (found := self.peek(path)) is None else len(found)

    def stamps(self, folder, names):
        self._turn("stamps", folder)
        found = {name: self.peek(f"{folder}/{name}") for name in names}
        return {name: Stamp(len(data), "") for name, data in found.items() if data is not None}

    def each(self, action, items):
        return list(map(action, items))

    def is_shared_with(self, host, path):
        return True

    def remove(self, path):
        if isinstance(found := self.peek(path), dict):
            for name in list(found):
                self.remove(f"{path}/{name}")
        self._turn("remove", path)
        found = self.peek(path)
        if found == {} or isinstance(found, bytes):
            folder, name = self._place(path)
            del folder[name]
            self._on_change(path)
        return True

    def sync_folder(self, path):
        """The shared disk itself never loses power."""

    def create_part(self, name, path):
        return _PartWriter(name, path, self)

    def open(self, path, size):
        if (data := self.read(path)) is None:
            raise _error(errno.ENOENT)
        return io.BytesIO(data)

    def make_folder(self, path):
        self._turn("make_folder", path)
        self._add(path, {}, exclusive=True)

    def link(self, source, target):
        self._turn("link", target)
        if (data := self.peek(source)) is None:
            raise _error(errno.ENOENT)
        self._add(target, data, exclusive=True)

    def rename(self, source, target):
        self._turn("rename", target)
        source_folder, source_name = self._place(source)
        target_folder, target_name = self._place(target)
        if source_name not in source_folder:
            raise _error(errno.ENOENT)
        if target_folder.get(target_name):
            raise _error(errno.ENOTEMPTY)
        target_folder[target_name] = source_folder.pop(source_name)
        self._on_change(target)


class _PartWriter(PartWriter):
    def __init__(self, name, path, disk):
        super().__init__(name, path)
        self._disk = disk
        self._data = b""

    def _append(self, data):
        self._data += data

    def _seal(self):
        self._disk.create(self._place, self._data)
        return ()

    def _discard(self):
        self._data = b""
