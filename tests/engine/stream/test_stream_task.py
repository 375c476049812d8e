"""Stream jobs, in this process."""

import gzip
import random
from collections import Counter
from pathlib import Path

import pytest

from peermr.client.local.sequential import run_here
from peermr.client.options import Input
from peermr.client.planning import pack, plan_job
from peermr.engine.stream.pipes import LineCutter, shuffled_pairs
from peermr.errors import Refused
from peermr.job.hadoop import KeyRange, KeyRules
from peermr.job.stream_job import Commands, StreamJob, load_stream_job
from tests.support.command import read_parts

SUM = r"""awk -F'\t' '$1"" != k && NR > 1 { print k "\t" n; n = 0 } { k = $1""; n += $2 }
                      END { if (NR) print k "\t" n }'"""
ODD = b'\xef\xbb\xbfb\n\nb\t\na\t1\t2\r\n\xff\x00\rz\n\tv\n"q"\na\t0\nb'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(data, *, mapper="cat", combiner=None, reducer=None, files=(), **options):
    """`data` is the input's bytes, or a list of inputs. Returns the job and its joined parts."""
    if isinstance(data, bytes):
        Path("input").write_bytes(data)
        data = ["input"]
    job = StreamJob(Commands(mapper, combiner, reducer), files)
    options["overwrite"] = True
    status = run_here(plan_job(pack(job, options), data, "out", options))
    return status, b"".join(read_parts("out"))


@pytest.mark.parametrize("maps", [1, 4, len(ODD)])
def test_bytes_pass_unharmed_wherever_the_splits_fall(maps):
    job, output = run(ODD, maps=maps)
    assert output == ODD + b"\n"
    assert job.tally.input_records == job.output_records == 9


def test_a_reducer_gets_lines_by_key_in_their_own_shape_and_order():
    by_key = sorted(ODD.split(b"\n"), key=lambda line: line.partition(b"\t")[0])
    assert run(ODD, combiner="cat", reducer="cat", maps=3)[1] == b"\n".join(by_key) + b"\n"


def test_each_reducer_is_one_process_even_with_no_lines():
    job, output = run(b"a\t1\na\t2\n", reducer="wc -l", reducers=3, maps=2)
    assert sorted(map(int, output.split())) == [0, 0, 2]
    assert job.output_records == 3


def test_compression_and_encoding():
    Path("wide.gz").write_bytes(gzip.compress("é\r\nb".encode("utf-16")))
    _, output = run(["wide.gz"], encoding="utf-16", output_compression="gz")
    assert gzip.decompress(output) == "é\nb\n".encode()
    Path("odd.gz").write_bytes(gzip.compress(ODD))
    assert run(["odd.gz"])[1] == ODD + b"\n"


def test_packed_files_are_told_apart_and_their_names_never_run(tmp_path):
    names = ["a b", "$(touch ran)", "'; touch ran; '"]
    for name in names:
        Path(name).write_text("`touch ran`\n")
    mapper = 'echo "$mapreduce_map_input_file|$peermr_input_name|$my_word|$(cat)|$(ls)"'
    inputs = [Input(name, "side") for name in names]
    job, output = run(inputs, mapper=mapper, params={"my.word": "$HOME"})
    assert job.maps.total == 1
    assert output.decode().splitlines() == [
        f"{tmp_path / name}|side|$HOME|`touch ran`|" for name in names
    ]


def test_the_tasks_variables():
    echo = "echo $mapreduce_task_{id,ismap,partition} $mapreduce_job_{maps,reduces}"
    _, output = run(b"a\nb\n", mapper=echo, reducer=f"cat; {echo}", maps=2)
    assert output == b"map-0 true 0 2 1\nmap-1 true 1 2 1\nreduce-0 false 0 2 1\n"


@pytest.mark.parametrize("memory", ["1M", "256M"])
@pytest.mark.parametrize("combiner", [None, SUM], ids=["plain", "combined"])
def test_spills_and_combiners_change_no_sum(memory, combiner):
    words = [b"%d" % word for word in random.Random(1).choices(range(2000), k=50_000)]
    data = b"".join(word + b"\t1\n" for word in words)
    combiner = combiner and f"echo reporter:counter:combiner,runs,1 >&2; {combiner}"
    job, output = run(data, combiner=combiner, reducer=SUM, maps=1, reducers=1, memory=memory)
    assert output == b"".join(b"%s\t%d\n" % pair for pair in sorted(Counter(words).items()))
    if combiner:
        assert (job.tally.counters["combiner.runs"] > 1) == (memory == "1M")


def test_batches_do_not_depend_on_how_a_pipe_delivers():
    data = b"".join(b"%d\tv\n" % n for n in range(30_000)) + b"x" * 100_000 + b"\nlast"

    def batches(size):
        found = []
        cutter = LineCutter(shuffled_pairs, found.append)
        for start in range(0, len(data), size):
            cutter.add(data[start : start + size])
        cutter.close()
        return found

    assert batches(7) == batches(4096) == batches(len(data))
    assert sum(map(len, batches(4096))) == 30_002


def test_head_leaves_the_count_of_lines_whole():
    job, output = run(b"line\n" * 1_000_000, mapper="head -n 2", reducer="head -n 1", maps=1)
    assert (output, job.tally.input_records) == (b"line\n", 1_000_000)


@pytest.mark.parametrize(
    ("commands", "blame", "message"),
    [
        ({"mapper": "exit 3"}, "raised", "the mapper `exit 3` exited with status 3"),
        ({"combiner": "exit 4", "reducer": "cat"}, "raised", "the combiner `exit 4`"),
        ({"reducer": "cat; exit 5"}, "raised", "the reducer `cat; exit 5`"),
        ({"mapper": "peermr-absent"}, "node", "peermr-absent: command not found"),
        ({"combiner": "tr a b", "reducer": "cat"}, "input", "the combiner wrote the key b'b'"),
        ({"mapper": "cat /dev/zero"}, "input", "a line of more than 64 MB"),
    ],
)
def test_failures(commands, blame, message):
    job, output = run(b"a\n", **commands)
    assert (job.state, job.failure.blame, job.failure.traceback) == ("failed", blame, "")
    assert message in job.failure.message
    assert output == b""


def test_files_lie_in_the_commands_folder_under_their_last_names(tmp_path):
    Path("tools/lists").mkdir(parents=True)
    Path("tools/lists/large").write_bytes(bytes(3 << 20))
    Path("tools/measure").write_text("#!/bin/sh\nwc -c < lists/large\n")
    files = [str(tmp_path / "tools/measure"), "tools/lists/"]
    assert run(b"a\n", mapper="measure; ./measure", files=files)[1].split() == [b"3145728"] * 2
    Path("measure").touch()
    with pytest.raises(Refused, match="would both be named measure"):
        run(b"a\n", files=[*files, "measure"])


def test_commands_have_the_clients_locale_and_not_the_nodes(monkeypatch):
    Path("input").write_bytes(b"a\n")
    monkeypatch.delenv("LC_ALL", raising=False)
    monkeypatch.setenv("LANG", "C.UTF-8")
    packed = pack(StreamJob(Commands('echo "$LANG/$LC_ALL"')), {})
    monkeypatch.setenv("LANG", "POSIX")
    monkeypatch.setenv("LC_ALL", "POSIX")
    run_here(plan_job(packed, ["input"], "out", {}))
    assert read_parts("out") == [b"C.UTF-8/\n"]


def test_stored_commands_keep_their_rules_for_keys():
    stored = load_stream_job(Path(__file__).parents[2] / "stored" / "2" / "stream-commands")
    ranges = (KeyRange(last_field=1),), (KeyRange(2, 3, 4, 5, True, True),)
    assert stored.commands == Commands(
        "cat", None, "uniq", KeyRules(2, b".", b",", *ranges), {"LANG": "C"}
    )
