"""A stream job's tasks, by Hadoop Streaming's contract: commands in the place of functions."""

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import starmap
from locale import LC_COLLATE, setlocale
from locale import Error as LocaleError

from peermr.engine.sort import Collector, MemorySorter, Merge
from peermr.engine.stream.key_fields import KeyFields, PlainKeys
from peermr.engine.stream.pipes import (
    Feed,
    LineCutter,
    LinePairs,
    input_lines,
    output_pairs,
)
from peermr.engine.stream.programs import run_program
from peermr.engine.task import Task
from peermr.engine.task_inputs import OpenInput, TaskInput
from peermr.errors import InputError
from peermr.formats.registry import STREAM_OUTPUT
from peermr.job.hadoop import KeyRules
from peermr.job.stream_job import StreamJob, is_locale_variable
from peermr.showing import show
from peermr_protocol.records.attempts import Attempt, Tally
from peermr_protocol.records.lineage import add_tallies
from peermr_protocol.records.spec import JobSpec


class StreamTask(Task[StreamJob]):
    def __post_init__(self) -> None:
        super().__post_init__()
        commands = self.job.commands
        self._lines_read = 0
        locale = commands.locale
        if locale is not None:  # --env wins over the client's
            locale = locale | self.workspace.environment
        self._environment = _task_environment(self.spec, self.attempt, locale)
        self._environment["mapreduce_task_output_dir"] = str(self.info.output_dir)
        self._keys = PlainKeys()
        if commands.keys != KeyRules():
            self._keys = fields = KeyFields(commands.keys)
            if commands.reducer is not None:
                self.step = replace(self.step, partitioner=fields.partition)

    @property
    def output_format(self) -> str:
        return STREAM_OUTPUT

    @property
    def spill_bytes(self) -> int:
        """What awaits a combiner takes half of the memory."""
        return self.spec.memory_bytes // (1 if self.job.commands.combiner is None else 3)

    def map(self, output: Collector) -> Tally:
        inputs = self.inputs()
        if self.job.commands.combiner is None:
            self._map_each(inputs, output.feed)
        else:
            gatherer = _Gatherer(self.spec.memory_bytes // 2, partial(self._combine, output))
            self._map_each(inputs, gatherer.feed)
            gatherer.flush()
        bytes_read = sum(each.size for each in inputs)
        return self._tally(Tally({}, (), self._lines_read, bytes_read))

    def reduce(self, merge: Merge, output: Collector) -> Tally:
        lines = starmap(self._keys.lines, merge.batches())
        self._run("reducer", lines, LineCutter(output_pairs, output.feed), {})
        return self._tally(Tally())

    def _map_each(self, inputs: Iterable[TaskInput], feed: Feed) -> None:
        """One process for each split or archive member, as it is told of one input file only."""
        parse = (
            self._keys.mapped_pairs if self.job.commands.reducer else self._keys.unshuffled_pairs
        )
        for each in inputs:
            self.position.gauge.begin_input(each.size)
            with each.files() as files:
                for file in files:
                    self.position.enter(file.path)
                    lines = self._counted(file)
                    self._run("mapper", lines, LineCutter(parse, feed), _input_environment(file))
                    # How far `head` got depends on timing, and a task's tally must not.
                    deque(lines, maxlen=0)
        self.position.enter(None)

    def _combine(self, output: Collector, sorter: MemorySorter, keys: set[bytes]) -> None:
        def checked(pairs: LinePairs) -> None:
            if strangers := {key for key, _ in pairs} - keys:
                stranger = self._keys.lines([min(strangers)], [b""])[:-1]
                raise InputError(
                    f"the combiner wrote the key {show(stranger)}, which it was not given; "
                    "a combiner must keep each line's key"
                )
            output.feed(pairs)

        with self.position.aside():
            lines = starmap(self._keys.lines, sorter.batches())
            self._run("combiner", lines, LineCutter(self._keys.combined_pairs, checked), {})

    def _run(
        self, role: str, lines: Iterator[bytes], output: LineCutter, variables: Mapping[str, str]
    ) -> None:
        command = getattr(self.job.commands, role)
        environment = {**self._environment, **variables}
        run_program(role, command, environment, lines, output.add)
        output.close()

    def _tally(self, tally: Tally) -> Tally:
        """Commands fall back on the C locale where a node lacks theirs, so nodes are compared."""
        names = {value for name, value in self._environment.items() if is_locale_variable(name)}
        found = {f"the locale {name}": _has_locale(name) for name in names if name}
        return add_tallies([tally, Tally(versions=found)])

    def _counted(self, file: OpenInput) -> Iterator[bytes]:
        """Its lines. The gauge stays at the start of the piece that the command is being given."""
        for piece in input_lines(file):
            self.position.gauge.begin_batch(1, file.share_read(()))
            self._lines_read += piece.count(b"\n")
            yield piece


class _Gatherer:
    """Holds a mapper's pairs until there are enough to start a combiner for."""

    def __init__(self, limit_bytes: int, take: Callable[[MemorySorter, set[bytes]], None]) -> None:
        self._limit_bytes = limit_bytes
        self._take = take
        self._sorter = MemorySorter()
        self._keys: set[bytes] = set()

    def feed(self, pairs: LinePairs) -> None:
        self._sorter.feed(pairs)
        self._keys.update(key for key, _ in pairs)
        if self._sorter.held_bytes >= self._limit_bytes:
            self.flush()

    def flush(self) -> None:
        if self._keys:
            self._take(self._sorter, self._keys)
        self._sorter, self._keys = MemorySorter(), set()


def _task_environment(
    spec: JobSpec, attempt: Attempt, locale: dict[str, str] | None
) -> dict[str, str]:
    stage = spec.stages[attempt.stage]
    own = os.environ.items()
    environment = {
        **{name: value for name, value in own if locale is None or not is_locale_variable(name)},
        **(locale or {}),
        **{re.sub(r"[^0-9A-Za-z]", "_", name): value for name, value in spec.params.items()},
        "mapreduce_job_id": spec.id,
        "mapreduce_job_maps": str(stage.maps),
        "mapreduce_job_reduces": str(stage.reducers),
        "mapreduce_task_id": attempt.task,
        "mapreduce_task_attempt_id": attempt.id,
        "mapreduce_task_ismap": "true" if attempt.kind == "map" else "false",
        "mapreduce_task_partition": str(attempt.index),
    }
    if attempt.kind == "map" and spec.keeping and not spec.keeping.stages[attempt.stage].by_place:
        # The job names none of these, so its work is used again where they would be different.
        for name in ("job_maps", "job_reduces", "task_id", "task_partition"):
            del environment[f"mapreduce_{name}"]
    # The current folder holds the job's files. It comes last, so that none can hide a command.
    folders = [*os.get_exec_path(environment), "."]
    if spec.code.packages:  # which are for this Python, so `python3` must be this one
        own_programs = [folder for folder in folders if folder.endswith("/site-packages/bin")]
        folders[:0] = *own_programs, os.path.dirname(sys.executable)
    environment["PATH"] = os.pathsep.join(folders)
    return environment


@cache
def _has_locale(name: str) -> tuple[str, ...]:
    before = setlocale(LC_COLLATE)
    try:
        setlocale(LC_COLLATE, name)
    except (LocaleError, ValueError):
        return ("missing",)
    setlocale(LC_COLLATE, before)
    return ("installed",)


def _input_environment(file: OpenInput) -> dict[str, str]:
    each = file.of
    assert each.source is not None  # a stream job has one step
    return {
        "mapreduce_map_input_file": file.path,
        "map_input_file": file.path,  # its older name, which many scripts still read
        "mapreduce_map_input_start": str(each.start),
        "mapreduce_map_input_length": str(each.size),
        "peermr_input_name": each.source.name or "",
    }
