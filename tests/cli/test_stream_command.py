import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from peermr.cli.app import app
from peermr.errors import Refused
from tests.support.command import peermr, read_parts
from tests.support.nodes import ProcessCluster

ROOT = Path(__file__).resolve().parents[2]
MAPPER = r"""tr -cs A-Za-z '\n' | awk 'NF { print $0 "\t1" }'"""
SUM = r"""awk -F'\t' '$1"" != k && NR > 1 { print k "\t" n; n = 0 } { k = $1""; n += $2 }
                      END { if (NR) print k "\t" n }'"""
WORDCOUNT = ["--mapper", MAPPER, "--combiner", SUM, "--reducer", SUM]


def test_tr_and_awk_count_as_python_does(public_data):
    books = [public_data / "gutenberg", "-m", 12, "-r", 2, "--sequential"]
    peermr("run", ROOT / "examples/wordcount.py", *books, "-o", "python")
    peermr("stream", *WORDCOUNT, *books, "-o", "shell")
    assert read_parts("shell") == read_parts("python")


def test_they_count_the_same_when_the_coordinator_and_another_node_are_killed(public_data):
    chaos = [sys.executable, ROOT / "scripts/chaos.py", "-n", "3", "--seed", "1"]
    book = public_data / "gutenberg" / "pg-being_ernest.txt"
    paced = ["--mapper", f"{MAPPER}; sleep 0.2", *WORDCOUNT[2:]]  # so that the fault lands in time
    job = ["stream", *paced, book, "-m", "12", "-r", "2"]
    subprocess.run([*chaos, "--mode", "survivor", "--", *job], check=True)


def test_failing_and_missing_commands_on_a_cluster(folder):
    with ProcessCluster(folder / "nodes") as cluster:
        [node] = cluster.start()
        stream = ["stream", "words.txt", "--cluster", node.address, "--mapper"]
        shown = peermr(*stream, "printf 'no %s\\n' luck way >&2; exit 3", status=1).stderr
        assert all(text in shown for text in ("status 3: no way", "no luck", "words.txt"))
        shown = peermr(*stream, "peermr-absent", status=1).stderr
        assert "command not found (no node is left that can run the job)" in shown


def test_the_result_is_printed_as_the_command_wrote_it():
    mapper = r"""printf 'a\tb\t"c"\n\377\r\n'"""
    done = peermr("stream", "words.txt", "--mapper", mapper, "--sequential", text=False)
    assert done.stdout == b'a\tb\t"c"\n\xff\r\n'


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mapper ''", "--mapper is empty"),
        ("--mapper cat --combiner cat", "--combiner needs --reducer"),
        ("--mapper cat -r 2", "--reducers needs --reducer"),
        ("--mapper cat --file absent --cluster 127.0.0.1:1", "--file: there is no absent"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(Refused, match=message):
        app(["stream", "words.txt", *shlex.split(flags)])


def test_flags_that_mean_nothing_to_a_command_are_not_taken(capsys):
    with pytest.raises(SystemExit, match="2"):
        app(["stream", "words.txt", "--mapper", "cat", "--output-format", "csv"])
    assert "--output-format" in capsys.readouterr().err


def test_a_command_may_leave_files_and_its_parts_may_be_cut():
    Path("lines.txt").write_text("line\n" * 10)
    mapper = 'tee "$mapreduce_task_output_dir/copy.txt"'
    flags = ["-o", "out", "--max-part-size", "20", "--sequential"]
    peermr("stream", "--mapper", mapper, "lines.txt", *flags)
    assert read_parts("out") == [b"line\n" * 4, b"line\n" * 4, b"line\n" * 2]
    assert Path("out/_files/copy.txt").read_text() == "line\n" * 10
