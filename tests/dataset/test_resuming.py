"""A resumed dataset uses kept work only where its operations are the same."""

import os
from pathlib import Path

import pytest

import peermr


def noted(n):
    with open("calls", "a") as file:
        file.write(".")
    return {"n": n, "m": -n}


def checked(row):
    if os.path.exists("broken"):
        raise ValueError("not yet")
    return row


def above(least):
    return lambda row: row["n"] > least


def pipeline(cluster, keep=above(1), key="n", last=checked):  # noqa: B008
    return cluster.dataset(range(5)).map(noted).filter(keep).sort(key).repartition(1).map(last)


@pytest.mark.parametrize(
    ("change", "is_reused", "numbers"),
    [
        ({"keep": above(1)}, True, [2, 3, 4]),
        ({"last": lambda row: {"n": row["m"]}}, True, [-2, -3, -4]),
        ({"keep": above(2)}, False, [3, 4]),
        ({"keep": lambda row: row["n"] < 1}, False, [0]),
        ({"key": "m"}, False, [4, 3, 2]),
    ],
)
def test_only_the_steps_before_a_change_are_reused(cluster, change, is_reused, numbers):
    Path("broken").touch()
    with pytest.raises(peermr.JobFailed, match="kept 1 of 2 steps"):
        pipeline(cluster).write("out", output_format="records", resume=True)
    os.remove("broken")
    os.remove("calls")
    result = pipeline(cluster, **change).write("out", output_format="records", resume=True)
    assert [row["n"] for _, row in result] == numbers
    assert os.path.exists("calls") != is_reused
