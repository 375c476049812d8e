"""A stream job's tasks, by Hadoop Streaming's contract: commands in the place of functions."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

from peermr.engine.position import Position
from peermr.engine.sort.buffer import Buffer
from peermr.engine.sort.collector import BATCH_PAIRS, Sink
from peermr.engine.sort.ordering import Sorter
from peermr.engine.sort.pairs import Pairs
from peermr.engine.sort.values import show
from peermr.engine.stream.pipes import (
    LineCutter,
    input_lines,
    joined_lines,
    output_pairs,
    shuffled_pairs,
)
from peermr.engine.stream.programs import run_program
from peermr.engine.task_inputs import SplitInput, TaskInput
from peermr.errors import InputError
from peermr.job.definition import Step
from peermr.job.stream_job import Commands
from peermr_protocol.records.attempts import Attempt
from peermr_protocol.records.spec import JobSpec


class StreamTask:
    def __init__(
        self, commands: Commands, spec: JobSpec, attempt: Attempt, position: Position
    ) -> None:
        self._commands = commands
        self._memory_bytes = spec.memory_bytes
        self._position = position
        self._environment = _task_environment(spec, attempt)
        self._lines_read = 0
        self.spill_bytes = spec.memory_bytes // (1 if commands.combiner is None else 3)
        """The memory for the buffer behind a map's sink. What awaits a combiner gets half."""

    def map(self, inputs: Iterable[TaskInput], sink: Sink) -> int:
        """Returns the number of lines read."""
        if self._commands.combiner is None:
            self._map_each(inputs, sink)
            return self._lines_read
        gatherer = _Gatherer(self._memory_bytes // 2, partial(self._combine, sink))
        self._map_each(inputs, gatherer.add)
        gatherer.flush()
        return self._lines_read

    def reduce(self, batches: Iterable[Pairs], sink: Sink) -> None:
        self._run("reducer", _lines_of(batches), LineCutter(output_pairs, sink), {})

    def _map_each(self, inputs: Iterable[TaskInput], sink: Sink) -> None:
        """One process for each split, since a process can be told of one input file only."""
        parse = output_pairs if self._commands.reducer is None else shuffled_pairs
        for each in inputs:
            assert isinstance(each, SplitInput)  # a stream job has one step
            self._position.enter(each.label)
            with each.open() as file:
                lines = self._counted(input_lines(each, file))
                self._run("mapper", lines, LineCutter(parse, sink), _input_environment(each))
                # How far `head` got depends on timing, and a task's tally must not.
                deque(lines, maxlen=0)
        self._position.enter(None)

    def _combine(self, sink: Sink, pairs: Pairs) -> None:
        keys = set(pairs.keys)

        def checked(batch: Pairs, weight: int) -> None:
            if strangers := set(batch.keys) - keys:
                raise InputError(
                    f"the combiner wrote the key {show(min(strangers))}, which it was not given; "
                    "a combiner must keep each line's text up to the first tab"
                )
            sink(batch, weight)

        with self._position.aside():
            order = Sorter(pairs, False).sort(range(len(pairs)))
            starts = range(0, len(order), BATCH_PAIRS)
            batches = (pairs.pick(order[start : start + BATCH_PAIRS]) for start in starts)
            self._run("combiner", _lines_of(batches), LineCutter(shuffled_pairs, checked), {})

    def _run(
        self, role: str, lines: Iterator[bytes], output: LineCutter, variables: Mapping[str, str]
    ) -> None:
        command = getattr(self._commands, role)
        run_program(role, command, {**self._environment, **variables}, lines, output.add)
        output.close()

    def _counted(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self._lines_read += piece.count(b"\n")
            yield piece


class _Gatherer:
    """Holds a mapper's pairs until there are enough to start a combiner for."""

    def __init__(self, limit_bytes: int, take: Callable[[Pairs], None]) -> None:
        self._limit_bytes = limit_bytes
        self._take = take
        self._buffer = Buffer(Step())

    def add(self, batch: Pairs, weight: int) -> None:
        self._buffer.add(batch, weight)
        if self._buffer.weight >= self._limit_bytes:
            self.flush()

    def flush(self) -> None:
        buffer, self._buffer = self._buffer, Buffer(Step())
        if buffer.pairs:
            self._take(buffer.contents())


def _lines_of(batches: Iterable[Pairs]) -> Iterator[bytes]:
    return chain.from_iterable(map(joined_lines, batches))


def _task_environment(spec: JobSpec, attempt: Attempt) -> dict[str, str]:
    stage = spec.stages[attempt.stage]
    environment = {
        **os.environ,
        **{re.sub(r"[^0-9A-Za-z]", "_", name): value for name, value in spec.params.items()},
        "mapreduce_job_id": spec.id,
        "mapreduce_job_maps": str(stage.maps),
        "mapreduce_job_reduces": str(stage.reducers),
        "mapreduce_task_id": attempt.task,
        "mapreduce_task_attempt_id": attempt.id,
        "mapreduce_task_ismap": "true" if attempt.kind == "map" else "false",
        "mapreduce_task_partition": str(attempt.index),
    }
    # The current folder holds the job's files. It comes last, so that none can hide a command.
    environment["PATH"] = os.pathsep.join([*os.get_exec_path(environment), "."])
    return environment


def _input_environment(each: SplitInput) -> dict[str, str]:
    return {
        "mapreduce_map_input_file": each.source.path,
        "map_input_file": each.source.path,  # its older name, which many scripts still read
        "mapreduce_map_input_start": str(each.split.start),
        "mapreduce_map_input_length": str(each.size),
        "peermr_input_name": each.source.name or "",
    }
