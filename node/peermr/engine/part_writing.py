"""How a task's parts are written: in the job's format in the last step, and as records before."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

from msgspec.structs import replace

from peermr.engine.side_outputs.task_extras import MAIN, TaskExtras
from peermr.engine.sort import Batcher, Collector, Sink
from peermr.engine.task import Task
from peermr.errors import InputError
from peermr.formats import registry
from peermr.formats.agreement import must_write_keys
from peermr.formats.interface import Write, WriteOptions
from peermr.formats.outputs import PairWriter, own_codec
from peermr.job.definition import Job
from peermr.storage.files import checksum_of
from peermr_protocol.records.attempts import Part, Tally
from peermr_protocol.records.lineage import add_tallies
from peermr_protocol.records.spec import Layout

Produce = Callable[[Collector], Tally]


def write_parts(task: Task[Job], extras: TaskExtras, produce: Produce) -> tuple[list[Part], Tally]:
    """Stage all that the task makes, its own part first."""
    is_sampling, is_last = task.stage.kind == "sampling", _is_last(task)
    # Such a part is cut only when it is finished.
    is_finished_later = registry.output_format(task.output_format).may_need_finishing
    limit_bytes = None if is_finished_later else task.spec.max_part_bytes
    if is_last and limit_bytes:
        tally = _feed(task, extras, produce, extras.hold_pairs, partial(extras.hold_rows, MAIN))
        _stage_held_pairs(task, extras, MAIN, limit_bytes)
    else:
        writes_null = must_write_keys(task.order.findings, MAIN)
        opener = partial(_open_writer, task, MAIN, writes_null) if is_last else _open_exact_writer
        tally = _stage_directly(task, extras, produce, opener, is_last)
    if not is_sampling:  # a sample's records are mapped again, and count only then
        for folder in filter(None, extras.spool.folders()):
            _stage_held_pairs(task, extras, folder, limit_bytes)
        extras.stage_users_files()
    parts = extras.parts()
    return parts, add_tallies([tally, Tally(extra_files=len(parts) - 1), *extras.tallies])


def finish_parts(task: Task[Job], extras: TaskExtras) -> tuple[list[Part], Tally]:
    """The work of a finishing stage's task: from staged parts to ones that agree."""
    for part in (piece.part for piece in task.order.pieces):
        with tempfile.TemporaryFile(dir=task.workspace.scratch) as copy:  # it is read out of order
            with task.workspace.staging.open_part(part) as source:
                shutil.copyfileobj(source, copy)
                copy.seek(0)
                if checksum_of(copy) != part.sha256:
                    raise InputError(f"the staged part {part.name} is damaged")
            copy.seek(0)
            write = partial(_finish, task, part, copy)
            extras.stage_records(part.place, write, part.records, task.spec.max_part_bytes)
    parts = extras.parts()
    return parts, Tally(extra_files=len(parts) - len(task.order.pieces))


def table_maker(task: Task[Job]) -> Callable[[list[Any], list[Any]], Any | None] | None:
    """The output format's `table_maker`, for a map of the last step whose pairs are joined."""
    format = registry.output_format(task.output_format)
    return format.table_maker(_options(task, MAIN)) if _is_last(task) else None


def _is_last(task: Task[Job]) -> bool:
    return task.stage.kind != "sampling" and task.stage.step == len(task.job.steps) - 1


def _finish(task: Task[Job], part: Part, source: BinaryIO, write: Write, rows: range) -> Layout:
    assert part.terms is not None
    own = None if part.terms.stands == "never" else part.terms.found
    schemas = task.order.findings.get(part.terms.group, (part.terms.found,))
    format, options = registry.output_format(task.output_format), _options(task, part.place)
    has_keys = format.finish(source, rows, write, own, schemas, options)
    return Layout(task.output_format, keyless=0 if has_keys else len(rows))


def _stage_directly(
    task: Task[Job],
    extras: TaskExtras,
    produce: Produce,
    opener: Callable[[Write], PairWriter],
    is_last: bool,
) -> Tally:
    with task.workspace.staging.create_part(task.attempt.id) as file:
        writer = opener(file.write)
        lines = writer.write_lines if writer.takes_lines else None
        encoded = writer.write_encoded if writer.takes_encoded else None
        tally = _feed(task, extras, produce, writer.write, writer.write_table, lines, encoded)
        with task.position.aside():
            layout = writer.close()
        part = file.finish(writer.records, is_interim=not is_last)
        extras.staged.append(replace(part, layout=layout))
    return tally


def _feed(
    task: Task[Job],
    extras: TaskExtras,
    produce: Produce,
    sink: Sink,
    table_sink: Callable[[Any], None],
    write_lines: Callable[[bytes, int], None] | None = None,
    write_encoded: Callable[[bytes, int, bool], None] | None = None,
) -> Tally:
    format = registry.output_format(task.output_format if _is_last(task) else registry.EXACT)

    def write(keys: list[Any], values: list[Any]) -> None:
        with task.position.aside():
            sink(*(format.pairs_of_items(values) if task.writes_items else (keys, values)))

    def write_table(batch: Any) -> None:
        with task.position.aside():
            table_sink(batch)

    output = Batcher(write)
    output.write_lines, output.write_to_folder = write_lines, extras.hold_rows
    output.write_encoded = write_encoded
    output.write_table = write_table if format.takes_tables else None
    tally = produce(output)
    output.flush()
    return tally


def _stage_held_pairs(
    task: Task[Job], extras: TaskExtras, place: str, limit_bytes: int | None
) -> None:
    spool = extras.spool
    writes_null = spool.has_keys(place) or must_write_keys(task.order.findings, place)

    def write_file(write: Write, rows: range) -> Layout:
        writer = _open_writer(task, place, writes_null, write)
        batches = spool.batches(place, rows)
        if task.writes_items:  # a folder's rows come in many small tables
            from peermr.engine.datasets.batches import with_small_tables_joined

            batches = with_small_tables_joined(batches)
        for batch in batches:
            if type(batch) is tuple:
                writer.write(*batch)
            else:
                writer.write_table(batch)
        return writer.close()

    try:
        with task.position.aside():
            extras.stage_records(place, write_file, spool.count(place), limit_bytes)
    except InputError as error:
        if place != MAIN:
            error.message = f"in the folder {place}, {error.message}"
        raise


def _open_writer(task: Task[Job], place: str, writes_null: bool, write: Write) -> PairWriter:
    options = _options(task, place, writes_null=writes_null)
    return PairWriter(write, task.output_format, task.spec.output_compression, options)


def _open_exact_writer(write: Write) -> PairWriter:
    return PairWriter(write, registry.EXACT)


def _options(task: Task[Job], place: str, *, writes_null: bool = False) -> WriteOptions:
    spec = task.spec
    return WriteOptions(
        writes_null=writes_null,
        raw_csv=spec.raw_csv,
        codec=own_codec(task.output_format, spec.output_compression),
        schema=task.job.output_schema,
        input_types=spec.input_types,
        job_writer=task.job.writer,
        scratch=task.workspace.scratch,
        memory_bytes=spec.memory_bytes,
        folder=place,
        partition_by=spec.partition_by,
        will_be_cut=spec.max_part_bytes is not None,
    )
