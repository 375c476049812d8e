import itertools
import sys

import pytest

import peermr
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


def only_reads(offset, line):
    print(line, file=LOG)
    words = line.split()
    yield from ((word, len(words)) for word in set(words) - STOP_WORDS)


@pytest.mark.parametrize("mapper", [skips_a_header, drops_repeats, numbers_lines, pairing()])
def test_a_small_input_is_not_cut_finely_for_a_mapper_that_remembers(mapper):
    assert not wants_many_maps(Job(mapper=mapper))


def test_constants_and_local_variables_are_no_memory():
    assert wants_many_maps(Job(mapper=only_reads))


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
