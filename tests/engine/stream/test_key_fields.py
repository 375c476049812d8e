"""Hadoop's settings for keys, from the command's flags to the output."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from peermr.cli import stream_command
from peermr.cli.job_flags import read_flags
from peermr.client.local.sequential import run_here
from peermr.client.planning import pack, plan_job
from peermr.errors import Refused
from tests.support.command import read_parts

KEY_FIELDS = "stream.num.map.output.key.fields"
PARTITIONER = "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
COMPARATOR = (
    "mapreduce.job.output.key.comparator.class="
    "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator"
)


@pytest.fixture
def stream(tmp_path, monkeypatch):
    """Runs the command in this process, with `cat` as mapper. Returns the parts."""
    monkeypatch.chdir(tmp_path)

    def launch(job, flags):
        request = read_flags(flags)
        plan = plan_job(pack(job, request.options), request.inputs, "out", request.options)
        assert run_here(plan).failure is None

    def run(text, *flags):
        Path("in").write_text(text)
        arguments = ["in", "--overwrite", "--mapper", "cat", *flags]
        stream_command.stream.main(arguments, standalone_mode=False)
        return [part.decode() for part in read_parts("out")]

    monkeypatch.setattr(stream_command, "launch", launch)
    return run


@pytest.mark.parametrize("flag", ["--param", "-D"])
def test_two_key_fields_give_a_secondary_sort(stream, flag):
    parts = stream("a\t2\tx\na\t1\ty\nb\n", "--reducer", "cat", "-r1", flag, f"{KEY_FIELDS}=2")
    assert parts == ["a\t1\ty\na\t2\tx\nb\n"]


@pytest.mark.parametrize(
    "setting",
    [
        "mapreduce.partition.keypartitioner.options=-k1,1",
        "mapred.text.key.partitioner.options=-k1.1,1.2",
        "num.key.fields.for.partition=1",
    ],
)
def test_the_partitioner_keeps_a_first_field_together(stream, setting):
    lines = [f"u{user}\t{time}\tx\n" for time in range(9, 0, -1) for user in range(10)]
    settings = ["-D", f"{KEY_FIELDS}=2", "-D", setting, "-Dmapreduce.job.reduces=3"]
    flags = ["--combiner", "cat", "--reducer", "cat", "--partitioner", PARTITIONER, "-m3"]
    parts = [part.splitlines(True) for part in stream("".join(lines), *flags, *settings)]
    users = [{line[:2] for line in part} for part in parts]
    assert len(parts) == 3 and all(users) and sum(map(len, users)) == 10
    assert all(part == sorted(part) for part in parts)
    assert sorted(line for part in parts for line in part) == sorted(lines)


@pytest.mark.parametrize(
    "options",
    ["-k2,2n", "-k2,2nr -k1,1", "-k1,1r -k3n", "-k3,3 -k2r,2n", "-k1.2,1.3", "-k2", "-k1,1 -k2,2n"],
)
def test_the_comparator_orders_as_sort_does(stream, options):
    chance = random.Random(options)
    words = ["", "a", "ab", "abc", "b", "10", "9", "-1.5", "1.25", "007", "2x", "1" * 25]
    text = "".join("\t".join(chance.choices(words, k=3)) + "\n" for _ in range(300))
    if "1.3" in options:  # `sort` would let a short field's characters run on into the next
        text = "".join(line for line in text.splitlines(True) if line.index("\t") > 2)
    settings = [
        f"{KEY_FIELDS}=3",
        COMPARATOR,
        f"mapreduce.partition.keycomparator.options={options}",
    ]
    parts = stream(text, "--reducer", "cat", "-r1", "-m3", *(f"-D{each}" for each in settings))
    sort = ["sort", "-t", "\t", *options.split()]
    expected = subprocess.check_output(
        sort, input=text, text=True, env={**os.environ, "LC_ALL": "C"}
    )
    assert parts == [expected]


def test_another_separator_becomes_a_tab_where_it_ends_the_key(stream):
    settings = [
        "-Dstream.map.output.field.separator=.",
        f"-D{KEY_FIELDS}=2",
        "-Dmap.output.key.field.separator=.",
        "-Dmapred.text.key.comparator.options=-nr -k2,2",
    ]
    text = "1.9.a.b\n1.10.c\n2\n"
    assert stream(text, "--combiner", "cat", "--reducer", "cat", "-r1", *settings) == [
        "1.10\tc\n1.9\ta.b\n2\n"
    ]
    assert stream(text, "-m1", "-Dmapreduce.job.reduces=0", *settings) == ["1.9\ta.b\n1.10\tc\n2\n"]


@pytest.mark.parametrize(
    "setting",
    [
        "stream.reduce.output.field.separator=,",
        "mapreduce.output.fileoutputformat.compress=true",
        "mapreduce.job.output.key.comparator.class=com.example.Mine",
        "mapreduce.job.partitioner.class=com.example.Mine",
        "mapreduce.partition.keycomparator.options=-k2,2g",
        f"{KEY_FIELDS}=two",
        "stream.map.output.field.separator=",
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused_by_name(stream, setting):
    with pytest.raises(Refused, match=setting.partition("=")[0]):
        stream("a\n", "--reducer", "cat", "--param", setting)


def test_other_settings_are_variables(stream):
    flags = ["--reducer", "echo $stream_name $mapreduce_job_name", "-r1"]
    assert stream("a\n", *flags, "-Dstream.name=x", "-Dmapreduce.job.name=y") == ["x y\n"]
