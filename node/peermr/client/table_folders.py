"""The columns in an input's `key=value` folders, and the refusal of Delta and Iceberg tables."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from peermr.errors import Refused
from peermr.formats import registry
from peermr.formats.folders.columns import FolderColumns, columns_in, columns_of_files
from peermr.formats.folders.logged_tables import (
    ICEBERG_DATA,
    ICEBERG_LOG,
    describe_logged_table,
    folders_above,
    logged_tables,
)
from peermr.notes import note
from peermr.storage.input.patterns import split_below
from peermr.storage.input.sources import names_in
from peermr.storage.urls import is_url
from peermr_protocol.records.spec import Source

Where = Callable[[dict[str, Any]], object]

_REQUESTS_AT_ONCE = 16


class InputFolders:
    """The `key=value` folders of the input `named`: an absolute path or glob, or a URL."""

    def __init__(self, named: str, where: Where | None = None) -> None:
        self._named, self._where = named, where
        self._columns: dict[str, FolderColumns] = {}  # by folder

    def choose(self, paths: list[str]) -> list[str]:
        """The files that `where` wants. The columns' types follow from all the files."""
        folders = [path.rpartition("/")[0] for path in paths]
        firsts = dict(zip(folders, paths, strict=True))
        if not paths or (self._where is None and not any("=" in folder for folder in firsts)):
            return paths
        above, below = zip(*(split_below(self._named, p) for p in firsts.values()), strict=True)
        self._columns = dict(zip(firsts, columns_of_files(below), strict=True))
        if self._where is None:
            return paths
        # Those that the input spells out add no columns, but `where` may well ask for them.
        (outer,) = columns_of_files([above[0] + "/" * bool(below[0])])
        parts = {folder: {**outer, **columns} for folder, columns in self._columns.items()}
        wanted = {folder for folder in parts if _is_wanted(self._where, parts[folder], folder)}
        if not wanted:
            note("no_files_chosen", example=f"{self._named}, such as {parts[folders[0]]}")
        return [path for path, folder in zip(paths, folders, strict=True) if folder in wanted]

    def with_columns(self, source: Source) -> Source:
        columns = self._columns.get(source.path.rpartition("/")[0])
        return replace(source, folder_columns=tuple(columns.items())) if columns else source


def _is_wanted(where: Where, part: dict[str, Any], folder: str) -> bool:
    try:
        return bool(where(dict(part)))
    except Exception as error:
        error.add_note(f"`where` was given {part}, for the files in {folder}")
        raise


def note_columns_left_out(sources: Sequence[Source]) -> None:
    """Note each `key=value` folder that tells tables' files apart, and is above the named inputs.

    A shell makes such inputs of `sales/*/*.parquet`.
    """
    values: dict[tuple[str | None, str], set[str | None]] = {}
    tables = registry.formats_with_suffixes()
    for source in sources:
        if "=" in source.path and source.format in tables:
            added = dict(source.folder_columns)
            for key, value in columns_in(source.path.rpartition("/")[0]).items():
                if key not in added:
                    values.setdefault((source.name, key), set()).add(value)
    for key in dict.fromkeys(key for (_, key), found in values.items() if len(found) > 1):
        note("folder_columns_left_out", example=key)


def refuse_logged_tables(named: str, sources: Sequence[Source], hidden: Iterable[str]) -> None:
    """Refuse the Parquet files that a folder or glob has found in a table that keeps a log.

    `hidden` is what the listing left out. A file that is named by itself is the user's own choice.
    """
    files = [s.path for s in sources if s.format == registry.PARQUET and s.path != named]
    if not files:
        return
    root = split_below(named, files[0])[0]
    unseen = _tables_above(root)
    if root != named.rstrip("/"):  # a glob passes over what it does not match
        above = {folder for file in files for folder in folders_above(file)}
        unseen += [f for f in above if f.startswith(root) and not _is_partition(f)]
    paths = [*hidden, *(source.path for source in sources), *_paths_in(unseen)]
    if trouble := describe_logged_table(files, logged_tables(paths)):
        raise Refused(trouble)


def _tables_above(folder: str) -> list[str]:
    """The folders that may be a table of which this folder is a part."""
    above = []
    while _is_partition(folder) or folder.endswith(f"/{ICEBERG_DATA}"):
        folder = folder.rpartition("/")[0]
        above.append(folder)
    return [folder for folder in above if not _is_partition(folder)]


def _is_partition(folder: str) -> bool:
    return bool(columns_in(folder.rpartition("/")[2]))


def _paths_in(folders: Sequence[str]) -> list[str]:
    if len(folders) < 2 or not is_url(folders[0]):
        return [path for folder in folders for path in _possible_logs(folder)]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return [path for paths in pool.map(_possible_logs, folders) for path in paths]


def _possible_logs(folder: str) -> list[str]:
    names = names_in(folder)
    if ICEBERG_LOG in names:
        names += [f"{ICEBERG_LOG}/{name}" for name in names_in(f"{folder}/{ICEBERG_LOG}")]
    return [f"{folder}/{name}" for name in names]
