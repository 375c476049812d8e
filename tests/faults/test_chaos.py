"""scripts/chaos.py, as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.chaos.checks import check_output
from tests.support.command import write
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import Trouble

CHAOS = Path(__file__).parents[2] / "scripts" / "chaos.py"

# Deals the lines into random groups, and then counts how often each came through.
RANDOM_STEPS = """
import random, time, peermr

def deal(offset, line):
    time.sleep(0.002)
    yield random.SystemRandom().randrange(50), line

def ungroup(group, lines):
    time.sleep(0.005)
    for line in lines:
        yield line, 1

def count(line, ones):
    time.sleep(0.001)
    yield line, sum(ones)

STEPS = [peermr.Step(mapper=deal, reducer=ungroup), peermr.Step(reducer=count)]
"""


@pytest.fixture
def chaos(tmp_path):
    def chaos(*arguments):
        command = [sys.executable, CHAOS, "-n", "3", "--timeout", "100", *arguments]
        env = os.environ | {"TMPDIR": str(tmp_path)}
        run = subprocess.run(command, env=env, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert not list(tmp_path.glob("peermr-chaos-*"))
        return run.stdout

    return chaos


@pytest.mark.parametrize(
    ("example", "mode", "seed", "fault"),
    [("sort", "coordinator", "4", ", the coordinator"), ("logs", "survivor", "1", "every node")],
)
def test_an_example_gives_the_same_bytes(chaos, example, mode, seed, fault):
    story = chaos("--example", example, "--mode", mode, "--seed", seed)
    assert fault in story
    assert "the same bytes" in story


def test_calls_get_their_own_outcomes(chaos):
    story = chaos("--mode", "calls", "--seed", "2")
    assert "SIGKILL" in story
    assert "every call's own outcome" in story


@needs_namespaces
def test_a_full_disk_and_a_deleted_data_folder_change_no_byte(chaos):
    story = chaos("--example", "wordcount", "--mode", "disk", "--seed", "1")
    assert "fill the disk" in story
    assert "delete the data folder" in story
    assert "the same bytes" in story


def test_steps_that_begin_at_random_give_every_record_once(chaos, tmp_path):
    job = write(tmp_path / "steps.py", RANDOM_STEPS)
    text = write(tmp_path / "input.txt", "".join(f"{n}\n" for n in range(500)))
    command = ["run", job, text, "-m", "10", "-r", "10"]
    assert "the same lines" in chaos(
        "--seed", "8", "--mode", "mixed", "--any-order", "--", *command
    )


@pytest.mark.parametrize(
    ("parts", "lines", "any_order", "complaint"),
    [
        (["b\n", "a\n"], 2, False, "part-00000 differs"),
        (["a\n", "b\n"], 3, False, "counters"),
        (["a\nb\n"], 2, True, "the output holds"),
        (["b\n", "b\n"], 2, True, "lacks 1 lines, and has 1"),
    ],
)
def test_a_wrong_output_is_noticed(tmp_path, parts, lines, any_order, complaint):
    def make(name, parts, lines):
        (tmp_path / name).mkdir()
        write(tmp_path / name / "_SUCCESS", json.dumps({"counters": {"lines": lines}}))
        for index, text in enumerate(parts):
            write(tmp_path / name / f"part-{index:05}", text)
        return tmp_path / name

    output, expected = make("output", parts, lines), make("expected", ["a\n", "b\n"], 2)
    with pytest.raises(Trouble, match=complaint):
        check_output(output, expected, any_order=any_order)
