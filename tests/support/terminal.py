"""A program on a terminal of its own. It is not the controlling one, so it sends no SIGHUP."""

import os
import pty
import re
import subprocess
from contextlib import suppress


class Terminal:
    def __init__(self, command):
        ours, theirs = pty.openpty()
        streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
        self._process = subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams)
        os.close(theirs)
        self._file = open(ours, "rb", buffering=0)  # noqa: SIM115
        self._shown = b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        self.close()

    @property
    def shown(self):
        return self._shown.decode(errors="replace")

    def await_text(self, pattern):
        while not re.search(pattern, self.shown):
            assert self._read(), self.shown

    def close(self):
        self._file.close()

    def finish(self):
        """The program's exit status."""
        while not self._file.closed and self._read():
            pass
        return self._process.wait()

    def _read(self):
        piece = b""
        with suppress(OSError):  # EIO, once the program has ended
            piece = self._file.read(4096)
        self._shown += piece
        return piece
