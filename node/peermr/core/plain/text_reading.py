"""Blocks of whole UTF-8 lines, as texts or as CSV rows. A line ends at LF, CRLF or CR."""

import csv
from itertools import accumulate

MAX_ROWS_BYTES = 16 << 20  # so that no cell can pass the CSV reader's limit unseen


def cut_lines(data: bytes, offset: int) -> tuple[list[int], list[str]] | None:
    """Where each line begins and the last one ends, and their texts. None if it is not UTF-8."""
    try:
        texts = list(map(bytes.decode, data.splitlines()))
    except UnicodeDecodeError:
        return None
    return list(accumulate(map(len, data.splitlines(keepends=True)), initial=offset)), texts


def plain_rows(
    data: bytes, offset: int, delimiter: str, names: list[str], quotes: bool, line_breaks: bool
) -> tuple[list[int], list[dict[str, str]], int]:
    """The offsets and dicts of the rows before the first that is not plain, and their size.

    A plain row is well formed, has a cell for each name, and is not blank. Without `quotes`, a
    quote is ordinary text. Without `line_breaks`, a plain row has one line.
    """
    check_delimiter(delimiter)
    offsets: list[int] = []
    rows: list[dict[str, str]] = []
    lines = data.splitlines(keepends=True) if len(data) <= MAX_ROWS_BYTES else []
    starts = list(accumulate(map(len, lines), initial=0))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROWS_BYTES))
    quoting: int = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(map(bytes.decode, lines), delimiter=delimiter, quoting=quoting, strict=True)  # type: ignore[arg-type]
    taken = 0  # lines
    try:
        for cells in reader:
            is_broken = reader.line_num > taken + 1 and not line_breaks
            if is_broken or len(cells) != len(names) or not "".join(cells).strip():
                break
            offsets.append(offset + starts[taken])
            rows.append(dict(zip(names, cells, strict=True)))
            taken = reader.line_num
    except (csv.Error, UnicodeDecodeError):
        pass  # this row is not plain, and the caller's own parser will say why
    return offsets, rows, starts[taken]


def check_delimiter(delimiter: str) -> None:
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ValueError(f"{delimiter!r} cannot separate the cells of plain rows")
