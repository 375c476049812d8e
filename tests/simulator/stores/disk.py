"""A shared file system in memory."""

import errno

from tests.simulator.stores.store import SimulatedStore, error


class MemoryDisk(SimulatedStore):
    """A folder is a dict, and a file is its bytes."""

    def __init__(self, random, on_change):
        super().__init__(random, on_change)
        self._root = {}

    def peek(self, path):
        found = self._root
        for name in path.split("/"):
            if name:
                found = found.get(name) if isinstance(found, dict) else None
        return found

    def put(self, path, entry):
        """At once, as a user's hand would. None deletes a file or a whole folder."""
        folder, name = self._place(path)
        if entry is None:
            del folder[name]
        else:
            folder[name] = entry
        self._on_change(path)

    def _place(self, path):
        parent, _, name = path.rpartition("/")
        folder = self.peek(parent)
        if not isinstance(folder, dict):
            raise error(errno.ENOENT)
        return folder, name

    def _add(self, path, entry):
        if self.peek(path) is not None:
            raise error(errno.EEXIST)
        self.put(path, entry)

    def write(self, path, data, *, sync):
        for written in (data[: len(data) // 2], data):
            self._operate("write", path, lambda written=written: self._write(path, written))

    def _write(self, path, data):
        self._require_room(data)
        self.put(path, data)

    def create(self, path, data):
        self._operate("create", path, lambda: self.peek(path) is None and self._write(path, data))

    def size(self, path):
        self._operate("size", path)
        return None if (found := self.peek(path)) is None else len(found)

    def remove(self, path):
        def unlink():
            found = self.peek(path)
            if found == {} or isinstance(found, bytes):
                self.put(path, None)

        if isinstance(found := self.peek(path), dict):
            for name in list(found):
                self.remove(f"{path}/{name}")
        self._operate("remove", path, unlink)
        return True

    def make_folder(self, path, private=False):
        self._operate("make_folder", path, lambda: self._add(path, {}))

    def link(self, source, target):
        def link():
            if (data := self.peek(source)) is None:
                raise error(errno.ENOENT)
            self._add(target, data)

        self._operate("link", target, link)

    def rename(self, source, target):
        def rename():
            source_folder, source_name = self._place(source)
            target_folder, target_name = self._place(target)
            if source_name not in source_folder:
                raise error(errno.ENOENT)
            if target_folder.get(target_name):
                raise error(errno.ENOTEMPTY)
            self.put(target, source_folder.pop(source_name))

        self._operate("rename", target, rename)
