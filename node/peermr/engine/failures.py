"""From an exception to a Failure: whose fault it is, and the few lines that explain it."""

import os
import re
import traceback
from collections.abc import Iterator
from pathlib import Path, PurePath

from peermr.engine.position import Position
from peermr.engine.sort import RegionLost
from peermr.engine.stream.programs import ProgramFailed
from peermr.errors import HOW_TO_ASK, BlockUnavailable, InputError, NodeError
from peermr.job.tracebacks import in_user_code, short_line, summarize, user_traceback
from peermr.storage.files import describe_scratch_error, is_disk_full
from peermr.storage.store_errors import StoreError
from peermr_protocol.records.attempts import Blame, Failure

_SHOWN_TEXT = re.compile(r"""^(one in the batch of \d+ that starts with )?b?['"]""")
_TEXT_USED_AS_A_DICT = re.compile(
    r"(string|byte) indices must be|must be a mapping, not (str|bytes)|'(str|bytes)' object "
    r"(does not support item|is not a mapping|has no attribute '(get|keys|values|items|pop)')"
)
_LIST_USED_AS_A_TABLE = re.compile(r"list indices must be .* not (str|list)|'list' object has no a")
_VALUES_USED_AS_A_LIST = re.compile(r"'([\w.]+\.)?(Merged)?Values'")
_OUT_OF_MEMORY = (
    "(The worker ran out of memory. A record or a pair is held whole, in up to four copies, so cut "
    "a huge one into pieces, or write it to a file in task().output_dir.)"
)
_LACKS_A_LIBRARY = re.compile(r"; install [\w\[\]]+$")
_ROW_FORMATS = {".csv": "csv", ".tsv": "csv"} | dict.fromkeys(
    (".json", ".jsonl", ".ndjson"), "jsonl"
)


def failure_of(error: BaseException, position: Position, folder: Path, task: str) -> Failure:
    """`folder` is where the job's files lie, and is left out of their names."""
    for cause in _causes(error):
        # A reducer meets this error in its values, and may have wrapped it in one of its own.
        if isinstance(cause, RegionLost):
            return Failure("region", short_line(str(cause)), task=task, map_index=cause.map_index)
        if isinstance(cause, StoreError):
            return cause.failure(task)
    if isinstance(error, NodeError | BlockUnavailable):
        hint = f" {HOW_TO_ASK}" if _LACKS_A_LIBRARY.search(str(error)) else ""
        return Failure(_blame(error), short_line(f"{error}{hint}"), task=task)
    if isinstance(error, ProgramFailed):
        return Failure("raised", short_line(str(error)), path=position.path, task=task)
    if isinstance(error, InputError) and error.path is not None:
        return Failure("input", summarize(error), path=error.path, offset=error.offset, task=task)
    if is_disk_full(error) and not in_user_code(error):
        return Failure("node", describe_scratch_error(error, folder.parent), task=task)
    if _lacks_a_side_file(error, folder):
        error.add_note("(A job runs in a folder of its own. FILES = [...] puts files there.)")
    if isinstance(error, MemoryError):
        error.add_note(_OUT_OF_MEMORY)
    elif isinstance(error, ModuleNotFoundError):
        error.add_note(HOW_TO_ASK)
    elif isinstance(error, TypeError) and _VALUES_USED_AS_A_LIST.search(str(error)):
        error.add_note("(A key's values are an iterator. Start with `values = list(values)`.)")
    offset, record = position.find()
    if _takes_a_line_for_a_row(error, record):
        error.add_note(_hint_at_a_format(position.path or ""))
    elif _takes_a_list_for_a_table(error):
        error.add_note('(A batch is a list, unless batch_format is "pandas", "numpy" or the like.)')
    return Failure(
        _blame(error),
        summarize(error),
        user_traceback(error, folder),
        position.path,
        offset,
        record,
        task=task,
        lacked_memory=isinstance(error, MemoryError),
    )


def is_records_fault(error: Exception) -> bool:
    """Whether skipping the record is a fair answer to this error."""
    return _blame(error) in ("raised", "input") and not isinstance(error, MemoryError)


def _blame(error: BaseException) -> Blame:
    if isinstance(error, BlockUnavailable):
        return "block"
    if isinstance(error, InputError):
        return "input"
    if isinstance(error, NodeError | ModuleNotFoundError):
        return "node"
    if isinstance(error, OSError) and (is_disk_full(error) or not in_user_code(error)):
        return "node"
    return "raised"


def _lacks_a_side_file(error: BaseException, folder: Path) -> bool:
    name = error.filename if isinstance(error, FileNotFoundError) else None
    if not isinstance(name, str) or (os.path.isabs(name) and not name.startswith(f"{folder}/")):
        return False
    # A job file that fails to load has left the folder by now.
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return os.path.realpath(folder) == os.getcwd() or any(
        code.co_name == "<module>" and Path(code.co_filename).parent == folder for code in codes
    )


def _takes_a_line_for_a_row(error: BaseException, record: str | None) -> bool:
    is_line = _SHOWN_TEXT.search(record or "")
    return isinstance(error, TypeError | AttributeError) and bool(
        is_line and _TEXT_USED_AS_A_DICT.search(str(error))
    )


def _takes_a_list_for_a_table(error: BaseException) -> bool:
    notes = getattr(error, "__notes__", ())
    return (
        isinstance(error, TypeError | AttributeError)
        and any(str(note).startswith("(in map_batches(") for note in notes)
        and bool(_LIST_USED_AS_A_TABLE.search(str(error)))
    )


def _hint_at_a_format(path: str) -> str:
    suffixes = PurePath(path.lower()).suffixes
    name = next(filter(None, map(_ROW_FORMATS.get, reversed(suffixes))), "csv or jsonl")
    return f"(This input is read as lines of text. To get dicts, use --input-format {name}.)"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__
