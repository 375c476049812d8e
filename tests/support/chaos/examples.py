"""The examples as jobs for chaos: on generated text, and slow enough to be hit."""

import gzip
import json
import shutil
import string
from importlib.util import find_spec
from pathlib import Path
from random import Random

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
    EXAMPLES["corpus"] = []
LINES = 60_000
DOCUMENTS = 2_400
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


def prepare_example(name: str, nodes: int, folder: Path) -> list[str]:
    """The command that runs it, without an output. Its files are made in the folder."""
    maps, reducers = max(24, 3 * nodes), max(6, nodes // 2)
    text, corpus, jobs = folder / "text", folder / "corpus", folder / "examples"
    if not text.exists():
        _write_text(text, maps)
        write_corpus(corpus, maps)
        shutil.copytree(FOLDER, jobs)
    job = jobs / f"paced_{name}.py"
    job.write_text((FOLDER / f"{name}.py").read_text() + _PACE)
    flags = ["-m", str(maps), *([] if name == "grep" else ["-r", str(reducers)])]
    return ["run", str(job), str(corpus if name == "corpus" else text), *flags, *EXAMPLES[name]]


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
