"""A finished job's output, as Python objects."""

import copy
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, starmap
from types import ModuleType
from typing import TYPE_CHECKING, Any

from peermr.client.finished_outputs import (
    check_job,
    find_listing,
    output_parts,
    read_listing,
    skipped_records,
)
from peermr.client.in_memory.tables import to_arrow, to_pandas
from peermr.client.outputs.resuming import describe_kept
from peermr.errors import JobFailed, Refused
from peermr.formats.folders.columns import add_columns, as_text, columns_of_files
from peermr.formats.interface import OutputPart, Stored
from peermr.formats.records import as_pairs
from peermr.formats.registry import output_format
from peermr.storage.output.places import fault_of_folder
from peermr.storage.temporary import TemporaryPlace
from peermr_protocol.records.attempts import SkippedRecord
from peermr_protocol.records.spec import Notes
from peermr_protocol.records.status import JobStatus

if TYPE_CHECKING:
    import pandas
    import pyarrow


class Result:
    """A job that succeeded. Iterate over it for its pairs, or give it to `run` as an input.

    With no `output`, or in the `records` format, the pairs have the types that the job yielded.
    The other formats give back what they hold: `text` the strings before and after the first tab
    (None if there is no tab), `jsonl` JSON values, and `csv` None and each row's cells, header rows
    included. The result of a dataset's `write(partition_by=...)` stands for all its folders.

    Reading raises Refused if a part is missing or has changed, or if a later job has replaced the
    output.

    >>> result = cluster.run(peermr.Job(mapper=lambda n, _: [(n, n * n)]), range=3)
    >>> len(result), list(result)
    (3, [(0, 0), (1, 1), (2, 4)])
    >>> result.to_pandas().to_dict("list")
    {'key': [0, 1, 2], 'value': [0, 1, 4]}
    >>> result.to_arrow().column_names
    ['key', 'value']
    """

    def __init__(
        self,
        status: JobStatus,
        temporary: TemporaryPlace | None = None,
        modules: Mapping[str, ModuleType] | None = None,
        classes: tuple[Any, ...] = (),
    ) -> None:
        if status.state != "succeeded":
            raise JobFailed(status.id, status.failure, describe_kept(status))
        self.status = status
        """The job's final task counts, sizes and times."""
        self._temporary = temporary
        self._folder = ""
        self._job_modules = {} if modules is None else modules
        self._job_classes = classes

    @property
    def id(self) -> str:
        """The job's id."""
        return self.status.id

    @property
    def counters(self) -> dict[str, int | float]:
        """The totals of `peermr.count`."""
        return dict(self.status.tally.counters)

    @property
    def skipped(self) -> list[SkippedRecord]:
        """The records that `skip_bad_records` left out, each with its path, offset and error."""
        return skipped_records(self.status)

    @property
    def notes(self) -> Notes:
        """What was left out or altered on purpose, by kind: a count, and the first few."""
        return dict(self.status.tally.notes)

    @property
    def output(self) -> str:
        """The output's folder or URL. If `run` was given none, it lasts as long as this object."""
        root = self.status.claim.output
        return f"{root}/{self._folder}" if self._folder else root

    @property
    def format(self) -> str:
        """The output's format."""
        return self.status.output_format

    @property
    def parts(self) -> list[str]:
        """The paths of the output's parts, in order."""
        return [part.path for part in self._parts()]

    @property
    def folders(self) -> list[str]:
        """The names of the folders that `peermr.emit` or `partition_by` has written to."""
        prefix = f"{self._folder}/" if self._folder else ""
        listed = read_listing(self.status.claim.output, self.id).folders
        names = (name for name, parts in listed.items() if any(part.records for part in parts))
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def folder(self, name: str) -> "Result":
        """What was emitted to this folder, and to those inside it. It is empty if nothing was.

        >>> job = peermr.Job(mapper=lambda n, _: peermr.emit("odd" if n % 2 else "even", n, None))
        >>> list(cluster.run(job, range=4).folder("odd"))
        [(1, None), (3, None)]
        """
        if fault := fault_of_folder(name.removesuffix("/")):
            raise Refused(f"no job can emit to the folder {name!r}: {fault}")
        inner = copy.copy(self)
        inner._folder = posixpath.join(self._folder, name.removesuffix("/"))
        return inner

    def _parts(self) -> list[OutputPart]:
        output, is_table = self.status.claim.output, bool(self.status.partition_by)
        return output_parts(output, self._job_modules, self._folder, self.id, with_folders=is_table)

    def _parts_to_feed(self) -> list[str]:
        """The parts that a next job reads. Refused if this job wrote only to folders."""
        parts = self.parts
        if not parts and not self._folder:
            example = min(self.folders, default=None)
            advice = "" if example is None else f"give one of them, as in .folder({example!r}), or "
            raise Refused(
                f"job {self.id} wrote no pairs of its own, only folders; "
                f"{advice}give its .output to read all that are not hidden"
            )
        return parts

    def __fspath__(self) -> str:
        root = self.status.claim.output
        check_job(root, find_listing(root), self.id)
        return self.output

    def __repr__(self) -> str:
        if self._folder:
            return f"<peermr.Result of job {self.id}: its folder {self._folder}>"
        return f"<peermr.Result of job {self.id}: {self.status.output_records:,} records>"

    def __len__(self) -> int:
        if self._folder or self.status.tally.extra_files:
            return sum(part.records for part in self._parts())
        return self.status.output_records

    def __bool__(self) -> bool:
        """It stands for a job that succeeded, even one that wrote nothing."""
        return True

    def to_pandas(self) -> "pandas.DataFrame":
        """All the pairs as a DataFrame. Dicts become columns; other pairs, `key` and `value`."""
        return to_pandas(self._all_batches())

    def to_arrow(self) -> "pyarrow.Table":
        """All the pairs as an Arrow table, with the columns of `to_pandas`."""
        return to_arrow(self._all_batches())

    def _all_batches(self) -> Iterable[Stored]:
        format = output_format(self.format)
        return self._with_folders() if self._needs_folders else format.read_all(self._parts())

    def _values(self) -> Iterator[Any]:
        """The pairs' values: the items of a dataset, or the results of `map`."""
        batches = chain.from_iterable(self._each_part(output_format(self.format).read_batches))
        return chain.from_iterable(values for _, values in as_pairs(batches))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if self._needs_folders:
            return chain.from_iterable(starmap(zip, self._with_folders()))
        return chain.from_iterable(self._each_part(output_format(self.format).read_back))

    def _each_part(self, read: Callable[[OutputPart], Iterator[Any]]) -> Iterator[Iterator[Any]]:
        """Read each part. As a generator, it keeps this object and its temporary output alive."""
        yield from map(read, self._parts())

    @property
    def _needs_folders(self) -> bool:
        """Whether its rows may lack the columns that their folders name."""
        return bool(self.status.partition_by) and output_format(self.format).is_left_to_folder(None)

    def _with_folders(self) -> Iterator[Stored]:
        format, parts = output_format(self.format), self._parts()
        paths = [part.path.removeprefix(self.status.claim.output) for part in parts]
        for part, columns in zip(parts, columns_of_files(paths), strict=True):
            for keys, rows in format.read_batches(part):
                add_columns(rows, as_text(columns) if format.gives_text else columns)
                yield keys, rows
