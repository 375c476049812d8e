"""The examples as jobs for chaos: on generated text, and slow enough to be hit."""

import gzip
import json
import shutil
import string
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from importlib.util import find_spec
from pathlib import Path
from random import Random

from tests.support.command import COMMAND

FOLDER = Path(__file__).resolve().parents[3] / "examples"
EXAMPLES = {
    "wordcount": [],
    "sort": ["--memory", "1M"],
    "inverted_index": [],
    "tfidf": [],
    "top_k": [],
    "grep": ["--param", r"pattern=\b(\w+)\b.*\b\1\b"],  # a word twice
}
if find_spec("pyarrow"):
    EXAMPLES |= {"corpus": [], "logs": []}
LINES = 60_000
DOCUMENTS = 2_400
EVENTS, USERS = 24_000, 600
PAUSE_VARIABLE = "CHAOS_PAUSE_SECONDS"

# Appended to an example, so that a job lasts as long however fast the engine is. Each task pauses
# after its last record, when it has the most to lose. The sequential run lacks the variable.
_PACE = f"""
import dataclasses, os, time

def _pause():
    time.sleep(float(os.environ.get({PAUSE_VARIABLE!r}, 0)))

def _hooks(parts):
    return {{f"{{name}}_final": _pause for name in ("mapper", "reducer") if parts.get(name)}}

if "STEPS" in globals():
    STEPS = [dataclasses.replace(step, **_hooks(vars(step))) for step in STEPS]
else:
    globals().update(_hooks(globals()))
"""
# Takes the place of the end of logs.py, so that it has the flags of `peermr run` that chaos uses.
_LOGS = f"""
import os, time

def sessionise(user, events, unpaced=sessionise):
    if user.endswith("0"):
        time.sleep(float(os.environ.get({PAUSE_VARIABLE!r}, 0)) / 2)
    return unpaced(user, events)

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("site", type=Path)
    parser.add_argument("-o", dest="output")
    parser.add_argument("-m", dest="maps", type=int)
    parser.add_argument("-r", dest="reducers", type=int)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--incremental", action="store_true")
    parser.add_argument("--sequential", action="store_true")
    options = vars(parser.parse_args())
    with peermr.connect(None if options["sequential"] else os.environ["PEERMR_CLUSTER"]) as cluster:
        write_sessions(cluster, output_format="parquet", **options)
"""


def prepare_example(name: str, nodes: int, folder: Path) -> list[str]:
    """The command that runs it, without an output. Its files are made in the folder."""
    maps, reducers = max(24, 3 * nodes), max(6, nodes // 2)
    text, corpus, jobs = folder / "text", folder / "corpus", folder / "examples"
    if not text.exists():
        _write_text(text, maps)
        write_corpus(corpus, maps)
        write_site(folder / "site", maps)
        shutil.copytree(FOLDER, jobs)
    job = jobs / f"paced_{name}.py"
    source = (FOLDER / f"{name}.py").read_text()
    flags = ["-m", str(maps), *([] if name == "grep" else ["-r", str(reducers)]), *EXAMPLES[name]]
    if name == "logs":
        job.write_text(source.partition("if __name__")[0] + _LOGS)
        return [sys.executable, str(job), str(folder / "site"), *flags]
    job.write_text(source + _PACE)
    return [*COMMAND, "run", str(job), str(corpus if name == "corpus" else text), *flags]


@contextmanager
def with_earlier_input(random: Random, folder: Path) -> Iterator[None]:
    """Meanwhile, half of the examples' files have each other's content."""
    swapped = []
    for pattern in ("text/*", "corpus/*", "site/events/*/*"):
        files = sorted(folder.glob(pattern))
        chosen = random.sample(files, len(files) // 4 * 2)
        swapped += zip(chosen[::2], chosen[1::2], strict=True)

    def swap() -> None:
        for one, other in swapped:
            content = one.read_bytes()
            one.write_bytes(other.read_bytes())
            other.write_bytes(content)

    swap()
    try:
        yield
    finally:
        swap()


def _write_text(folder: Path, files: int) -> None:
    random = Random(0)
    letters = string.ascii_lowercase
    words = ["".join(random.choices(letters, k=random.randint(2, 9))) for _ in range(3_000)]
    weights = [rank**0.5 for rank in range(1, len(words) + 1)]
    folder.mkdir()
    for number in range(files):
        lines = (random.choices(words, cum_weights=weights, k=10) for _ in range(LINES // files))
        (folder / f"{number:03}.txt").write_text("".join(" ".join(each) + "\n" for each in lines))


def write_corpus(folder: Path, files: int) -> None:
    """Some texts are too short, and some repeat an earlier one, as it is or with a word more."""
    random, texts = Random(0), []
    for _ in range(DOCUMENTS):
        if texts and random.random() < 0.2:
            texts.append(random.choice(texts) + random.choice(["", " again"]))
        else:
            texts.append(
                " ".join(f"w{random.randrange(999)}" for _ in range(random.randint(5, 40)))
            )
    lines = [
        json.dumps({"id": number, "lang": random.choice(["de", "en", "fr"]), "text": text}) + "\n"
        for number, text in enumerate(texts)
    ]
    folder.mkdir()
    for number in range(files):
        data = "".join(lines[number::files]).encode()
        (folder / f"{number:03}.jsonl.gz").write_bytes(gzip.compress(data))


def write_site(folder: Path, days: int) -> None:
    """For logs.py. Some events have no time, an error's status, or an unknown page or user."""
    random = Random(0)
    for day in range(days):
        events = folder / "events" / f"date={date(2026, 2, 27) + timedelta(day)}"
        events.mkdir(parents=True)
        with (events / "events.jsonl").open("w") as file:
            for _ in range(EVENTS // days):
                event = {
                    "user": f"u{random.randrange(USERS + 20)}",
                    "time": random.choice([None, *[day * 86_400 + random.randrange(9_000)] * 50]),
                    "page": f"/{random.randrange(52)}",
                    "status": random.choice([200] * 20 + [404]),
                }
                print(json.dumps(event), file=file)
    pages = (f"/{number},{random.choice(['', number * 50])}\n" for number in range(50))
    (folder / "pages.csv").write_text("page,cents\n" + "".join(pages))
    users = (f"u{number},{random.choice(['NO', 'CL', 'n/a'])}\n" for number in range(USERS))
    (folder / "users.csv").write_text("user,country\n" + "".join(users))
