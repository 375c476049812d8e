import itertools
import sys
from functools import partial

import pytest

import peermr
from peermr.client.values.mapping import mapping_job
from peermr.job.definition import Job
from peermr.job.stages import wants_many_maps

header = None
seen = set()
numbers = itertools.count()
STOP_WORDS = {"a"}
LOG = sys.stderr


def skips_a_header(offset, line):
    global header
    if header is None:
        header = line
    else:
        yield header, line


def drops_repeats(offset, line):
    if line not in seen:
        seen.add(line)
        yield None, line


def numbers_lines(offset, line):
    yield next(numbers), line


def pairing():
    previous = None

    def mapper(offset, line):
        nonlocal previous
        yield previous, line
        previous = line

    return mapper


def is_new(line):
    return line not in seen and not seen.add(line)


def next_number():
    COUNTS["lines"] += 1
    return COUNTS["lines"]


def model():
    global header
    if header is None:
        header = str.maketrans("a", "b")
    return header


class Lines:
    def __init__(self):
        self.number = 0

    def __call__(self, offset, line):
        self.number += 1
        yield self.number, line

    def is_new(self, line):
        return line not in self.later and not self.later.add(line)

    def pairs(self, offset, line):
        yield self.swap(line), line

    def swap(self, line):
        previous, self.previous = self.previous, line
        return previous


class Translator:
    words, table = frozenset("a"), None

    def load(self):
        if self.table is None:
            self.table = str.maketrans("a", "b")
        return self.table

    def reads(self, offset, line):
        row = {}
        row["text"] = line.translate(self.load())
        yield line in self.words, row


COUNTS = {"lines": 0}
LINES = Lines()


def only_reads(offset, line):
    print(line, file=LOG)
    words = line.split()
    yield from ((word, len(words)) for word in set(words) - STOP_WORDS)


@pytest.mark.parametrize(
    "mapper",
    [
        skips_a_header,
        drops_repeats,
        numbers_lines,
        pairing(),
        lambda offset, line: [(line, 1)] * is_new(line),
        lambda offset, line: [(next_number(), word) for word in line],
        lambda offset, line: [(line, 1)] * LINES.is_new(line),
        partial(numbers_lines),
        Lines(),
        Lines().pairs,
    ],
)
def test_a_small_input_is_not_cut_finely_for_a_mapper_that_remembers(mapper):
    assert not wants_many_maps(Job(mapper=mapper))


def test_constants_and_local_variables_are_no_memory():
    assert wants_many_maps(Job(mapper=only_reads))


@pytest.mark.parametrize(
    "mapper", [lambda _, line: [(line.translate(model()), 1)], Translator().reads]
)
def test_what_a_helper_loads_at_its_first_call_is_no_memory(mapper):
    assert wants_many_maps(Job(mapper=mapper))


def test_the_function_of_a_map_may_keep_a_cache():
    assert wants_many_maps(mapping_job(is_new, None, {}))


def test_a_job_file_that_skips_its_first_line_loses_no_other(tmp_path):
    (tmp_path / "cities").write_text("city\nBern\nChur\n")
    (tmp_path / "job.py").write_text(
        "def mapper_init():\n"
        "    global is_first\n"
        "    is_first = True\n"
        "def mapper(offset, line):\n"
        "    global is_first\n"
        "    if not is_first:\n"
        "        yield line, 1\n"
        "    is_first = False\n"
    )
    with peermr.connect(slots=1) as cluster:
        result = cluster.run(tmp_path / "job.py", tmp_path / "cities")
        assert list(result) == [("Bern", 1), ("Chur", 1)]
