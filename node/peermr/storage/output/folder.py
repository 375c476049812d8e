"""Publishing on a file system: one rename shows the whole output."""

import contextlib
import errno
import posixpath
from collections.abc import Iterator, Sequence

from peermr.errors import NodeError, Refused
from peermr.storage.files import TEMPORARY_SUFFIX
from peermr.storage.output.commit import OutputStore
from peermr.storage.output.places import final_names, folders_above
from peermr.storage.output.staged_parts import READ_BACK_BYTES
from peermr.storage.output.store import Disk
from peermr.storage.output.success import SUCCESS_NAME, decode_success, encode_success
from peermr.storage.store_errors import NO_ANSWER
from peermr_protocol.records.attempts import Part, Verdict


class FolderOutput(OutputStore):
    """An output folder. Each rename has an end in staging, and so fails once that is retired."""

    _store: Disk

    def shows_its_end(self) -> bool:
        """Whether this machine's view has caught up with that of the one that published."""
        parent, name = posixpath.split(self.claim.output)
        with self.failing("read"):
            if self._is_published():
                return True
            latest = self._of_number(self._latest_number())
            is_replaced = latest is None or latest.claim.job != self.claim.job
            return is_replaced or not (self._has_staging() or name in self._store.names(parent))

    def _check_output(self, overwrite: bool, number: int) -> bool:
        output = self.claim.output
        if self._store.size(output) is None:
            return False
        if not self._is_peermr_output():
            raise Refused(
                f"output {output} exists and is not a peermr output, "
                "so even --overwrite leaves it alone; choose another name"
            )
        if not overwrite:
            raise Refused(f"output {output} exists; pass --overwrite to replace it")
        # Hidden files are carried over. Others would pass for parts of the new output.
        if added := [p for p in self._added_to(output) if posixpath.basename(p)[0] != "."]:
            raise Refused(
                f"output {output} also holds {min(added)}, which peermr did not write; "
                "move that away or choose another name"
            )
        return True

    def _added_to(self, output: str) -> list[str]:
        """The paths in an output that its `_SUCCESS` does not list. Empty without that file."""
        listing = decode_success(self._store.read(f"{output}/{SUCCESS_NAME}"))
        if listing is None:
            return []
        paths = {SUCCESS_NAME, *listing.paths()}
        folders = {folder for path in paths for folder in folders_above(path)}

        def search(folder: str) -> Iterator[str]:
            place = f"{output}/{folder}".rstrip("/")
            for name in self._store.names(place):
                path = posixpath.join(folder, name)
                if path in folders:
                    stamp = self._store.stamps(place, [name]).get(name)
                    yield from [path] if stamp and stamp.is_link else search(path)
                elif path not in paths or self._store.names(f"{place}/{name}"):
                    yield path  # also a folder that has taken the name of a part

        return list(search(""))

    def _is_peermr_output(self) -> bool:
        return self._listing() is not None

    def _make_staging(self) -> None:
        # It may hold a copy of an input, which is not for everyone who may read the output.
        self._make_folders(self._staging, private=True)

    def _make_folders(self, path: str, *, private: bool = False) -> None:
        if self._store.size(path) is None:
            self._make_folders(posixpath.dirname(path))
            with contextlib.suppress(FileExistsError):
                self._store.make_folder(path, private=private)

    def _has_staging(self) -> bool:
        return self._store.size(self._staging) is not None

    def _is_obstructed(self) -> bool:
        if self._store.size(self.claim.output) is None:
            return False
        return not (self.claim.replaces and self._is_peermr_output())

    def _build(self, result: str, verdict: Verdict) -> None:
        named = final_names(self.claim, verdict)
        inner = sorted({folder for name in named for folder in folders_above(name)})
        folders = [result, *(f"{result}/{folder}" for folder in inner)]
        for folder in folders:
            self._store.make_folder(folder)
        for name, part in named.items():
            self._store.link(self._staged.part_path(part.name), f"{result}/{name}")
        success = encode_success(self.claim, verdict)
        self._store.write(f"{result}/{SUCCESS_NAME}", success, sync=True)
        for folder in folders:
            self._store.sync_folder(folder)
        self._store.sync_folder(self._staging)

    def _publish(self, result: str, verdict: Verdict) -> None:
        output = self.claim.output
        if self.claim.replaces:
            self._set_old_output_aside()
        try:
            self._store.rename(result, output)
        except FileNotFoundError:
            pass  # another process has published it
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise
            raise NodeError(
                f"something else has appeared at {output}; "
                f"job {self.claim.job} can publish once that is moved away"
            ) from error
        if self.claim.replaces:
            self._carry_over_added_files()
        with contextlib.suppress(FileNotFoundError):  # the sweep will find that the claim is gone
            self._store.sync_folder(posixpath.dirname(output))

    def _set_old_output_aside(self) -> None:
        old = f"{self._staging}/old"
        if self._is_peermr_output():
            try:
                self._store.rename(self.claim.output, old)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                    raise
        # Even if the old output had vanished, `old` must be occupied before the new one is shown.
        # Otherwise a repeat of the rename above would carry the new one away.
        if not self._store.names(old):
            for path in (old, f"{old}/.occupied"):
                with contextlib.suppress(FileExistsError, FileNotFoundError):
                    self._store.make_folder(path)

    def _carry_over_added_files(self) -> None:
        """Move what users had added to the old output to the same place in the new one."""
        old = f"{self._staging}/old"
        for path in self._added_to(old):
            if self._store.size(f"{self.claim.output}/{path}") is None:
                self._try_to_rename(f"{old}/{path}", f"{self.claim.output}/{path}")

    def _remove_remains(self, path: str) -> bool:
        """Delete staging. An old output in it that holds added files is put beside the new one."""
        old = f"{path}/old"
        if self._added_to(old):
            job = posixpath.basename(path).split(".")[1]
            self._try_to_rename(old, f"{self.claim.output}.before-{job}")
            if self._store.size(old) is not None:
                return False
        return self._store.remove(path)

    def _try_to_rename(self, source: str, target: str) -> None:
        try:
            self._store.rename(source, target)
        except OSError as error:
            if error.errno in NO_ANSWER:
                raise

    def _retire(self) -> None:
        # Deleting staging in place would empty `old` while a late rename could still reach it.
        with contextlib.suppress(FileNotFoundError):
            self._store.rename(self._staging, f"{self._stem}.retired")

    def _share(self, source: str, target: str, part: Part) -> None:
        self._store.link(source, target)

    def _make_private_folder(self, path: str) -> None:
        with contextlib.suppress(FileExistsError):
            self._store.make_folder(path, private=True)

    def _is_cheap_to_read(self, parts: Sequence[Part]) -> bool:
        return sum(part.size for part in parts) <= READ_BACK_BYTES

    def _free_space(self) -> None:
        # A success is built before it is decided, and its hard links keep its parts.
        for name in self._store.names(self._staging):
            if name.endswith((".part", ".receipt", TEMPORARY_SUFFIX)):
                self._store.remove(f"{self._staging}/{name}")

    def _stop_late_writers(self, verdict: Verdict) -> None:
        """Every write ends in a rename inside staging, so none can be completed."""
