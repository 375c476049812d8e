import os
import subprocess
import sys
from pathlib import Path

import pytest

from peermr_protocol.records import lineage
from peermr_protocol.records.attempts import Piece
from tests.simulator.stores.disk import MemoryDisk
from tests.simulator.story import expect_failure, run_seed

SEEDS = 250
CHUNK = 50


@pytest.mark.parametrize("first", range(0, SEEDS, CHUNK))
def test_the_invariants_hold_and_every_job_ends(first):
    states = set()
    for seed in range(first, first + CHUNK):
        states.update(state for state, _ in run_seed(seed).referee.outcomes.values())
    assert {"succeeded", "cancelled"} <= states


def test_a_seed_replays_the_same_in_any_process():
    command = [sys.executable, "-m", "tests.simulator", "--seeds", "0:8", "--transcript"]
    first, second = (
        subprocess.check_output(
            command, cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONHASHSEED": hash_seed}
        ).splitlines()[:-1]  # the last line tells the time taken
        for hash_seed in ("1", "2")
    )
    assert len(first) > 1000
    assert first == second


def test_without_create_if_absent_a_job_has_two_outcomes(monkeypatch):
    create = MemoryDisk.create

    def last_decision_wins(self, path, data):
        create(self, path, data)
        if path.endswith(".decision"):
            folder, _, name = path.rpartition("/")
            self.peek(folder)[name] = data

    monkeypatch.setattr(MemoryDisk, "create", last_decision_wins)
    expect_failure("two outcomes", first=260)


def test_a_piece_that_is_taken_for_another_inputs_is_noticed(monkeypatch):
    monkeypatch.setattr(lineage, "Piece", lambda number, *rest: Piece(0, *rest))
    expect_failure("read the wrong input")
