"""The examples against the answers that are published with the public data sets."""

import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import peermr

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TOP_TEN = [
    *[("the", 29748), ("and", 23612), ("to", 16079), ("I", 14296), ("of", 13536)],
    *[("a", 13382), ("was", 8578), ("in", 8415), ("it", 7987), ("that", 7871)],
]


@pytest.fixture(scope="module")
def cluster(public_data):
    with peermr.connect() as cluster:
        yield cluster


def read_answer(path, kind):
    return {int(v): kind(answer) for v, answer in map(str.split, path.read_text().splitlines())}


def test_wordcount_on_three_nodes(public_data, tmp_path):
    command = [sys.executable, "-m", "peermr", "run", EXAMPLES / "wordcount.py"]
    arguments = [public_data / "gutenberg", "--nodes", "3", "-r", "3", "-o", tmp_path / "out"]
    subprocess.run(command + arguments, check=True)
    parts = [
        [(word, int(count)) for word, count in map(str.split, path.read_text().splitlines())]
        for path in tmp_path.glob("out/part-*")
    ]
    assert len(parts) == 3
    assert all(part == sorted(part) for part in parts)
    pairs = sorted(pair for part in parts for pair in part)
    assert pairs[:3] == [("A", 509), ("ABOUT", 2), ("ACT", 8)]
    counts = Counter(dict(pairs))
    assert counts.most_common(10) == TOP_TEN
    assert (len(pairs), counts.total()) == (22_107, 623_948)


def test_top_k(cluster, public_data):
    assert list(cluster.run(EXAMPLES / "top_k.py", public_data / "gutenberg")) == TOP_TEN


def test_inverted_index(cluster, public_data):
    index = dict(cluster.run(EXAMPLES / "inverted_index.py", public_data / "gutenberg"))
    assert index["ACT"] == "1 pg-being_ernest.txt"
    assert index["ACTRESS"] == "1 pg-dorian_gray.txt"
    assert index["zip"].startswith("8 ")


def test_status_counts(cluster, public_data):
    log = public_data / "weblog" / "apache_logs"
    counts = dict(cluster.run(EXAMPLES / "status_counts.py", log))
    assert (counts[200], counts[404], sum(counts.values())) == (9_126, 213, 10_000)


def test_sessions_hold_every_request(cluster, public_data):
    result = cluster.run(EXAMPLES / "sessions.py", public_data / "weblog" / "apache_logs")
    sessions = [session for _, session in result]
    assert len({session["client"] for session in sessions}) == 1_753
    assert sum(session["requests"] for session in sessions) == 10_000


@pytest.mark.parametrize("maps", [1, 7])
def test_banking77(cluster, public_data, maps):
    job = peermr.Job(
        mapper=lambda offset, row: [(row["category"], 1)],
        reducer=lambda category, ones: [(category, sum(ones))],
        input_format="csv",
    )
    counts = dict(cluster.run(job, public_data / "banking77" / "train.csv", maps=maps))
    assert (sum(counts.values()), len(counts)) == (10_003, 77)


@pytest.mark.parametrize(
    ("graph", "answer", "iterations"),
    [
        ("pr/dir-input", "pr/dir-output", 14),
        ("pr/undir-input", "pr/undir-output", 26),
        ("example/example-directed-input", "example/example-directed-PR", 2),
        ("example/example-undirected-input", "example/example-undirected-PR", 2),
    ],
)
def test_pagerank(cluster, public_data, graph, answer, iterations):
    pagerank = runpy.run_path(EXAMPLES / "pagerank.py")["pagerank"]
    folder = public_data / "graphalytics"
    ranks = dict(pagerank(cluster, folder / graph, iterations))
    assert ranks == pytest.approx(read_answer(folder / answer, float), rel=1e-4)


@pytest.mark.parametrize(
    ("graph", "answer"),
    [
        ("wcc/dir-input", "wcc/dir-output"),
        ("wcc/undir-input", "wcc/undir-output"),
        ("example/example-directed-input", "example/example-directed-WCC"),
        ("example/example-undirected-input", "example/example-undirected-WCC"),
    ],
)
def test_components(cluster, public_data, graph, answer):
    components = runpy.run_path(EXAMPLES / "components.py")["components"]
    folder = public_data / "graphalytics"
    assert dict(components(cluster, folder / graph)) == read_answer(folder / answer, int)
