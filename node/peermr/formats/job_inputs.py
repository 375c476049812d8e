"""A job's sources as the files that a format reads."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, BinaryIO

from peermr.formats.interface import InputFile
from peermr_protocol.records.spec import ReadOptions, Source


class JobInputs:
    """A job's sources together: each one's options, and how advice can name it alone."""

    def __init__(self, sources: Sequence[Source], options: ReadOptions) -> None:
        self._options = options
        self._count = len(sources)
        self._kept: tuple[Source | None, dict[str, Any]] = None, {}
        self._names = Counter(source.name for source in sources)
        self._readings = Counter((source.format, source.read) for source in sources)

    def options_of(self, source: Source) -> ReadOptions:
        return source.read or self._options

    def kept_for(self, source: Source) -> dict[str, Any]:
        """See `InputFile.kept`. Only the last source's is held."""
        if self._kept[0] is not source:
            self._kept = source, {}
        return self._kept[1]

    def describe(self, source: Source, file: BinaryIO) -> InputFile:
        # A name with a space is one that a dataset has made up.
        name = source.name if source.name and " " not in source.name else None
        scope = name if name and self._names[name] == 1 else source.path
        if source.spooled:
            scope = source.name or "-"
        return InputFile(
            file,
            source.label,
            self.options_of(source),
            layout=source.layout,
            scope=scope if self._count > 1 or source.read else None,
            shares_options=self._readings[source.format, source.read] > 1,
            seeks_cheaply=source.seekable,
            folder_columns=dict(source.folder_columns),
            may_be=source.may_be,
            kept=self.kept_for(source),
        )
