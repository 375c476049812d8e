"""Each example's own command, as its docstring gives it, on the sample data."""

import ast
import csv
import gzip
import json
import math
import shlex
import socket
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby
from pathlib import Path

import pytest

from tests.support.chaos.checks import check_output
from tests.support.command import peermr

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TEXTS = {path.name: path.read_text("utf-8") for path in sorted(EXAMPLES.glob("data/text/*"))}
MODEL = Path(sys.prefix, "model")
PROGRAMS = {"peermr": [sys.executable, "-m", "peermr"], "python": [sys.executable]}

# Appended to corpus.py. Each task notes that it runs, and the very last one has a bug.
NOTING = """
import dataclasses, functools

def note(task):
    with open({ran!r}, "a+") as file:
        file.seek(0)
        is_second = task == "last-reducer" and task in file.read()
        print(task, file=file)
    if is_second:
        pass  # the bug

STEPS = [
    dataclasses.replace(
        step,
        mapper_init=functools.partial(note, name + "-map"),
        reducer_init=functools.partial(note, name + "-reducer"),
    )
    for name, step in zip(["first", "last"], STEPS)
]
"""


def words(text):
    return ["".join(run) for is_letter, run in groupby(text, str.isalpha) if is_letter]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)

    def run(name, *flags):
        docstring = ast.get_docstring(ast.parse((EXAMPLES / f"{name}.py").read_bytes()))
        program, *arguments = shlex.split(docstring.splitlines()[-1])
        done = subprocess.run(
            [*PROGRAMS[program], *arguments, *flags],
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines(keepends=True)

    return run


def table(lines):
    return dict(line.rstrip("\n").split("\t") for line in lines)


def test_every_example_is_listed_and_tested():
    readme = (EXAMPLES / "README.md").read_text("utf-8")
    for path in EXAMPLES.glob("*.py"):
        assert f"[{path.name}]" in readme
        assert f"test_{path.stem}" in globals()


def test_wordcount(run):
    counts = Counter(words(" ".join(TEXTS.values())))
    assert "café" in counts
    assert run("wordcount") == [f"{word}\t{count}\n" for word, count in sorted(counts.items())]


def test_grep(run):
    lines = TEXTS["orchard.txt"].splitlines(keepends=True)
    assert run("grep") == lines[4:7]


def test_inverted_index(run):
    index = table(run("inverted_index"))
    assert index["the"] == "3 harbour.txt,library.txt,orchard.txt"
    assert index["book"] == "2 harbour.txt,library.txt"


def test_sort(run):
    assert run("sort") == sorted((EXAMPLES / "data/access.log").read_text().splitlines(True))


def test_status_counts(run):
    assert table(run("status_counts")) == {
        "200": "7",
        "301": "1",
        "304": "1",
        "404": "2",
        "500": "1",
    }


def test_sessions(run):
    found = [
        (row["client"], row["start"][11:19], row["end"][11:19], row["requests"])
        for row in csv.DictReader(run("sessions"))
    ]
    assert found == [
        ("192.0.2.10", "09:00:05", "09:02:40", "3"),
        ("192.0.2.10", "11:30:09", "11:34:47", "2"),
        ("198.51.100.7", "09:01:12", "09:21:02", "5"),
        ("203.0.113.42", "09:15:00", "09:15:00", "1"),
        ("203.0.113.42", "10:15:00", "10:15:00", "1"),
    ]


def test_join(run):
    assert [(row["name"], row["item"], row["amount"]) for row in csv.DictReader(run("join"))] == [
        ("Ingrid Vale", "Lamp, brass", "64.00"),
        ("Ingrid Vale", "Ladder", "95.25"),
        ("Okoro, Adaeze", "Rope", "18.50"),
        ("Okoro, Adaeze", "Crate\n(returned)", "-12.00"),
        ("Mateo Brisa", 'Net, 2" mesh', "230.00"),
    ]


def test_join_dataset(run, tmp_path):
    run("join_dataset")
    (part,) = (tmp_path / "joined.csv").glob("part*")
    assert list(csv.reader(part.open(newline=""))) == list(csv.reader(run("join")))


def test_logs(run, tmp_path):
    duckdb = pytest.importorskip("duckdb")
    run("logs")
    columns = "user, country, session, page, cents"
    query = f"SELECT {columns} FROM '{tmp_path}/sessions.parquet/*/*.parquet' ORDER BY user, time"
    assert duckdb.sql(query).fetchall() == [
        ("guest", None, 1, "/", None),
        ("u1", "NO", 1, "/", None),
        ("u1", "NO", 1, "/lamp", 6400),
        ("u1", "NO", 2, "/rope", 1850),
        ("u2", "CL", 1, "/", None),
        ("u2", "CL", 2, "/rope", 1850),
        ("u3", "NO", 1, "/", None),
        ("u3", "NO", 1, "/lamp", 6400),  # after midnight, in another day's file
    ]


@pytest.mark.skipif(not MODEL.is_dir(), reason=".ci/run downloads the model")
def test_embed(run, tmp_path):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    run("embed", "--model", MODEL)
    found = pyarrow.parquet.read_table(tmp_path / "vectors.parquet")
    lines = [(name, line) for name, text in TEXTS.items() for line in text.splitlines() if line]
    assert found["text"].to_pylist() == [line for _, line in lines]
    assert found["vector"].type == pa.list_(pa.float32(), 384)
    vectors, names = np.array(found["vector"].to_pylist()), np.array([name for name, _ in lines])
    likeness, of_one_file = vectors @ vectors.T, names[:, None] == names
    assert likeness.diagonal() == pytest.approx(1, abs=1e-5)
    np.fill_diagonal(likeness, np.nan)
    assert np.nanmean(likeness[of_one_file]) > likeness[~of_one_file].mean() + 0.05


def test_tfidf(run):
    files = {name: words(text.lower()) for name, text in TEXTS.items()}
    holders = Counter(word for found in files.values() for word in set(found))
    expected = {
        (word, name): found.count(word) / len(found) * math.log(len(files) / holders[word])
        for name, found in files.items()
        for word in found
    }
    rows = csv.DictReader(run("tfidf"))
    assert {(r["word"], r["file"]): float(r["tfidf"]) for r in rows} == pytest.approx(expected)


def test_top_k(run):
    counts = Counter(sorted(words(" ".join(TEXTS.values()))))
    assert run("top_k") == [f"{word}\t{count}\n" for word, count in counts.most_common(5)]


def test_dedupe(run, tmp_path):
    run("dedupe")
    output = tmp_path / "unique-events"
    lines = gzip.decompress((output / "part-00000.jsonl.gz").read_bytes()).splitlines()
    given = (EXAMPLES / "data/events.jsonl").read_bytes().splitlines()
    assert lines == [line for line in given if b'"attempt": 1' in line]
    assert json.loads((output / "_SUCCESS").read_bytes())["counters"] == {"duplicates": 3}


def test_pagerank(run):
    ranks = {vertex: float(rank) for vertex, rank in table(run("pagerank")).items()}
    assert sum(ranks.values()) == pytest.approx(1)
    assert max(ranks, key=ranks.get) == "3"
    assert ranks["4"] == ranks["9"] == min(ranks.values())  # nothing links to them


def test_pagerank_dataset(run):
    found, wanted = (
        {vertex: float(rank) for vertex, rank in table(run(name, "--iterations", "3")).items()}
        for name in ("pagerank_dataset", "pagerank")
    )
    assert found == pytest.approx(wanted)


def test_components(run):
    assert table(run("components")) == dict(zip("123456789", "111116669", strict=True))


def test_kmeans(run):
    found = [float(cell) for line in run("kmeans") for cell in line.split()]
    assert found == pytest.approx([-6, 0, 0, 6, 6, 0], abs=0.05)


def test_parameter_search(run):
    best = table(run("parameter_search"))
    assert best.keys() == {"svc__C", "svc__gamma", "accuracy"}
    assert float(best["accuracy"]) > 0.97  # the worst of the grid gets 0.4


def test_monte_carlo(run):
    rows = list(csv.DictReader(run("monte_carlo")))
    assert [row["size"] for row in rows] == ["10", "23", "40", "60"]
    for row in rows:
        size = int(row["size"])
        exact = 1 - math.perm(365, size) / 365**size
        assert row["trials"] == "10000"
        assert abs(float(row["chance"]) - exact) < 4 * float(row["error"]) < 0.021


def test_fetch(run, tmp_path):
    all_in_flight = threading.Barrier(4)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            all_in_flight.wait(60)
            self.send_response(404 if self.path == "/0" else 200)
            self.end_headers()
            self.wfile.write(b"x" * int(self.path[1:]))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, socket.socket() as deaf:
        threading.Thread(target=server.serve_forever).start()
        deaf.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{server.server_port}/{size}" for size in (300_000, 0, 7, 1)]
        urls += [f"http://127.0.0.1:{deaf.getsockname()[1]}/", "", "no URL"]
        (tmp_path / "urls.txt").write_text("\n".join(urls))
        try:
            # In several maps, the four requests would meet only if there were slots for all.
            rows = list(csv.reader(run("fetch", "-m", "1")))
        finally:
            server.shutdown()
    assert [row[0] for row in rows[1:]] == list(filter(None, urls))
    assert [row[1:] for row in rows[1:]] == [
        ["200", "300000", ""],
        ["404", "0", ""],
        ["200", "7", ""],
        ["200", "1", ""],
        ["", "", "ClientConnectorError"],
        ["", "", "InvalidUrlClientError"],
    ]


def test_corpus(run, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    run("corpus")
    output = tmp_path / "corpus"
    kept = [(row["lang"], row["id"]) for row in parquet.read_table(output).to_pylist()]
    assert sorted(kept) == [("de", 2), ("de", 9), ("en", 1), ("en", 6), ("en", 10), ("fr", 4)]
    assert kept != sorted(kept)
    assert parquet.read_table(output / "_rejects")["text"].to_pylist() == ["Click here", "Seite 2"]
    counters = json.loads((output / "_SUCCESS").read_bytes())["counters"]
    assert counters == {"exact duplicates": 1, "near-duplicates": 1}


def test_corpus_is_resumed_from_the_reducer_that_failed(tmp_path):
    pytest.importorskip("pyarrow")
    job, ran = tmp_path / "corpus.py", tmp_path / "ran"
    command = ["run", job, EXAMPLES / "data/corpus.jsonl.gz", "-r", 2, "--max-parallel", 1, "-o"]
    mended = (EXAMPLES / "corpus.py").read_text() + NOTING.format(ran=str(ran))
    job.write_text(mended.replace("pass  # the bug", "1 / 0"))
    failed = peermr(*command, tmp_path / "out", "--resume", status=1)
    assert "ZeroDivisionError" in failed.stderr
    ran.unlink()
    job.write_text(mended)
    peermr(*command, tmp_path / "out", "--resume")
    assert ran.read_text().split() == ["last-reducer"]
    peermr(*command, tmp_path / "clean", "--sequential")
    check_output(tmp_path / "out", tmp_path / "clean", any_order=False)
