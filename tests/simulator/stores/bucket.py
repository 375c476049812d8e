"""An S3 bucket in memory: no folders and no renames, and a write needs no parent."""

import errno

from tests.simulator.stores.store import SimulatedStore, error


class MemoryBucket(SimulatedStore):
    def __init__(self, random, on_change):
        super().__init__(random, on_change)
        self._objects = {}
        self.heeds_conditions_on_copies = True  # Ceph, for one, does not

    def peek(self, path):
        if (data := self._objects.get(path)) is not None:
            return data
        prefix = f"{path}/"
        inside = (key for key in self._objects if key.startswith(prefix))
        return {key[len(prefix) :].partition("/")[0]: self._objects[key] for key in inside} or None

    def put(self, path, data):
        """At once, as a user's hand would. None deletes an object or a whole prefix."""
        if data is None:
            for key in self._keys(path):
                del self._objects[key]
        else:
            self._objects[path] = data
        self._on_change(path)

    def _keys(self, path):
        prefix = f"{path}/"
        return [key for key in self._objects if key == path or key.startswith(prefix)]

    def _write(self, path, data):
        self._require_room(data)
        self.put(path, data)

    def read(self, path):
        self._operate("read", path)
        return self._objects.get(path)

    def write(self, path, data, *, sync):
        self._operate("write", path, lambda: self._write(path, data))

    def create(self, path, data):
        self._operate("create", path, lambda: path in self._objects or self._write(path, data))

    def size(self, path):
        self._operate("size", path)
        return None if (data := self._objects.get(path)) is None else len(data)

    def remove(self, path):
        self._operate("names", path)
        keys = self._keys(path)
        # A delete of many is not one step, and takes them in no order that can be relied on.
        for half in filter(None, (keys[1::2], keys[::2])):
            self._operate("remove", path, lambda half=half: [self.put(key, None) for key in half])
        return True

    def copy(self, source, target, size, sha256):
        def copy():
            if (data := self._objects.get(source)) is None:
                raise error(errno.ENOENT)
            if target not in self._objects or not self.heeds_conditions_on_copies:
                self._write(target, data)
            return self._objects[target] == data

        return self._operate("copy", target, copy)

    def abort_uploads(self, folder):
        """Every write here is a single request."""
