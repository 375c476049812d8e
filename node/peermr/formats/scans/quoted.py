"""Finding where records begin in a file whose records may have line breaks inside quotes.

Nothing is guessed. Lines are followed both ways: as if quotes were open before them, and as if not.
Where both ways end alike, what came before does not matter, and so it is not read.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

from peermr.formats.interface import WHOLE_FILE, InputFile, InputFormat, Quotes
from peermr.formats.lines import LINE_END, line_offsets, read_blocks
from peermr.formats.unpacking.files import Unpacked

LOOK_BACK_BYTES = 4 << 10
_BLOCK_BYTES = 96 << 10  # larger ones would each be given fresh pages, at twice the cost

# An offset, and whether quotes are open where the first line from there on begins.
Mark = tuple[int, bool]
EITHER = (False, True)


def follow_lines(
    quotes: Quotes, offset: int, lines: bytes, before: Sequence[bool]
) -> tuple[bool, ...]:
    """Whether quotes are open after some whole lines, for each of the states `before` them."""
    last = lines.rfind(b'"')
    if last < 0:
        return tuple(before)
    if line_end := LINE_END.search(lines, last):
        lines = lines[: line_end.end()]
    if last > LOOK_BACK_BYTES and (line_end := LINE_END.search(lines, last - LOOK_BACK_BYTES)):
        at = line_end.end()
        after = {quotes.are_open_after(offset + at, lines[at:], state) for state in EITHER}
        if len(after) == 1:
            return (after.pop(),) * len(before)
    outcomes = {state: quotes.are_open_after(offset, lines, state) for state in set(before)}
    return tuple(map(outcomes.__getitem__, before))


def follow_range(
    given: InputFile, quotes: Quotes, start: int, end: int, before: Sequence[bool]
) -> tuple[bool, ...]:
    """As `follow_lines`, for the lines that begin from `start` up to `end`."""
    start = max(start, quotes.start)
    if end - start > 2 * LOOK_BACK_BYTES:
        after = follow_range(given, quotes, end - LOOK_BACK_BYTES, end, EITHER)
        if after[0] == after[1]:
            return after[:1] * len(before)
    for offset, lines in read_blocks(replace(given, batch_bytes=_BLOCK_BYTES), start, end):
        before = follow_lines(quotes, offset, lines, before)
    return tuple(before)


def border_at(given: InputFile, quotes: Quotes, known: Mark, cut: int, end: int) -> int:
    """Move a cut past the record that it lies in, but not past `end`. `known` is not after it."""
    if not follow_range(given, quotes, known[0], cut, known[1:])[0]:
        return cut
    given = replace(given, batch_bytes=LOOK_BACK_BYTES)
    reached = cut
    for offset, lines in read_blocks(given, cut, end, may_stop=True):
        reached = offset + len(lines)
        if b'"' in lines:
            offsets = line_offsets(offset, lines)
            for n, line in enumerate(lines.splitlines(keepends=True)):
                if not quotes.are_open_after(offsets[n], line, True):
                    return min(offsets[n + 1], end)
    return reached if end == WHOLE_FILE else end


def whole_records(
    format: InputFormat, given: InputFile, start: int, end: int, marks: Sequence[Mark]
) -> Unpacked:
    """The range of the records that begin from `start` up to `end`. `marks` are ascending."""
    quotes = format.quotes(given)
    if quotes is None:
        return Unpacked(given, start, end)

    def mark_before(cut: int) -> Mark:
        count = bisect_right(marks, (cut, True))
        return marks[count - 1] if count else (0, False)

    start = border_at(given, quotes, mark_before(start), start, end)
    # Only the split in which a long record begins reads on to its end.
    if start < end:
        end = border_at(given, quotes, mark_before(end), end, WHOLE_FILE)
    return Unpacked(given, start, end)


def find_borders(given: InputFile, quotes: Quotes, start: int, cuts: Sequence[int]) -> list[int]:
    """Move each of the ascending cuts past the record that it lies in. One begins at `start`."""
    borders = []
    for cut in cuts:
        start = max(start, border_at(given, quotes, (start, False), cut, WHOLE_FILE))
        borders.append(start)
    return borders
