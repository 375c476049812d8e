"""Whatever has changed between them, an incremental run writes the bytes of a clean one.

Each seed is a story of changes to one job. PEERMR_CHANGE_SEEDS asks for more and longer ones.
"""

import json
import os
import random
import runpy
import shutil
import signal
import sys
from pathlib import Path

import pytest

import peermr
from peermr.plan import stable_cuts
from tests.support.command import finish, start, write

SEEDS = int(os.environ.get("PEERMR_CHANGE_SEEDS", "1"))
CHANGES = 3 if SEEDS == 1 else 8

# `seen` lists each record that is mapped, and ends the run at the one that the file `stop` names.
PRELUDE = """
import os, random, signal, peermr
import weights

def seen(record):
    with open({folder!r} + "/calls", "a") as calls:
        print(record["file"], file=calls)
    if os.path.exists({folder!r} + "/stop"):
        how, file = open({folder!r} + "/stop").read().split()
        if file == record["file"] and how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        assert file != record["file"]
    peermr.count("records")
    settings = peermr.task().params
    worth = record["n"] * weights.FACTOR + settings["offset"] + int(os.environ["BONUS"]) + {edit}
    return {{"day": record["file"], "key": record["n"] % 5, "worth": worth + len(settings["set"])}}
"""
READ_JSON = "\nINPUT_FORMAT = 'jsonl'\n"
SUM = "def reducer(key, values): yield key, list(values)\n"
JOB_FILES = {
    "sums": "def mapper(_, r):\n r = seen(r); yield r['key'], r['worth']\n" + SUM,
    "draws": "def mapper(_, r): yield seen(r)['worth'], (random.random(), peermr.task().seed)",
    "indexes": "def mapper(_, r): yield seen(r)['key'], peermr.task().index\n" + SUM,
    "emits": "def mapper(_, r):\n r = seen(r); peermr.emit(f'day={r[\"day\"]}', None, r)",
    "sorts": "TOTAL_ORDER = True\ndef mapper(_, r): yield seen(r)['worth'], 1\n" + SUM,
    "steps": """
def first(_, r):
    r = seen(r)
    peermr.emit("all", r["key"], r["worth"])
    yield r["key"], r["worth"]
def second(key, worth): yield key, worth / peermr.task().counters["records"]
def third(key, shares): yield key, list(shares)
STEPS = [peermr.Step(mapper=first), peermr.Step(mapper=second, reducer=third)]
""",
}
DATASETS = {
    "partitions": "rows.write(partition_by='day', **options)",
    "groups": "rows.group_by('key').aggregate(total=('worth', 'sum')).write(**options)",
    "orders": "rows.sort('worth').write(**options)",
    "samples": "rows.filter(lambda row: random.random() < 0.7).write(**options)",
    "shuffles": "rows.shuffle(3).write(**options)",
    "joins": "rows.join(names, on='key').write(**options)",
    "broadcasts": "rows.join(names, on='key', broadcast=True).write(**options)",
}
IN_ONE_PROCESS = """
from peermr.client.local.sequential import run_here
from peermr.client.planning import pack, plan_job
options = {options!r}
run_here(plan_job(pack("job.py", options), ["in"], "out", options))
"""
# Where one file's change may concern the maps of the others.
REDOES_OTHERS = {"indexes"}


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(slots=2) as cluster:
        yield cluster


class Story:
    def __init__(self, kind, seed, cluster):
        self.kind, self.cluster, self.random = kind, cluster, random.Random(f"{kind} {seed}")
        self.edit, self.factor, self.offset, self.bonus, self.name = 0, 1, 0, 0, 0
        self.options = {"output_format": "jsonl"}
        self.new = set()  # the files that the next run may map
        Path("in").mkdir()
        for _ in range(5):
            self.add_file()

    def files(self):
        return sorted(path.stem for path in Path("in").iterdir())

    def fill(self, name, count):
        records = ({"file": name, "n": self.random.randrange(100, 1000)} for _ in range(count))
        Path(f"in/{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
        self.new.add(name)

    def add_file(self):
        self.fill(f"f{self.random.randrange(10**6):06}", self.random.randint(1, 6))

    def remove_file(self):
        if len(self.files()) > 2:
            os.remove(f"in/{self.random.choice(self.files())}.jsonl")

    def rewrite_file(self):
        path = Path(f"in/{self.random.choice(self.files())}.jsonl")
        before = path.stat()
        self.fill(path.stem, path.read_text().count("\n"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size

    def copy_files(self):
        os.rename("in", "old")
        shutil.copytree("old", "in", copy_function=shutil.copy)
        shutil.rmtree("old")
        os.chmod(f"in/{self.files()[0]}.jsonl", 0o600)

    def change_setting(self):
        name = self.random.choice(["edit", "factor", "offset", "bonus", "name"])
        setattr(self, name, getattr(self, name) + 1)
        self.new.update(self.files())

    def change_option(self):
        name, values = self.random.choice(
            [
                ("reducers", [None, 1, 3]),
                ("maps", [None, 2, 9]),
                ("output_format", ["jsonl", "csv", "parquet"]),
                ("output_compression", [None, "gz"]),
            ]
        )
        self.options[name] = self.random.choice(values)
        self.new.update(self.files())

    def stop_part_way(self):
        self.add_file()
        self.rewrite_file()
        before, victim = files_in("out"), self.random.choice(sorted(self.new & {*self.files()}))
        if self.kind in JOB_FILES and self.random.random() < 0.5:
            write("stop", f"kill {victim}")
            self.write_code()
            script = IN_ONE_PROCESS.format(options=self.keywords("out"))
            finish(start("-c", script, program=[sys.executable]), -signal.SIGKILL)
        else:
            write("stop", f"raise {victim}")
            with pytest.raises(peermr.JobFailed):
                self.run("out")
        os.remove("stop")
        assert files_in("out") == before

    def keywords(self, output):
        params = {"offset": self.offset, "set": {"a", "b", "c"}}
        shared = {"params": params, "env": {"BONUS": str(self.bonus)}, "incremental": True}
        return {"output": output, **shared, **self.options}

    def write_code(self):
        write("weights.py", f"FACTOR = {self.factor}")
        names = ({"key": key, "name": f"{key}.{self.name}"} for key in range(5))
        write("names.jsonl", "".join(json.dumps(name) + "\n" for name in names))
        prelude = PRELUDE.format(folder=os.getcwd(), edit=self.edit)
        write("job.py", prelude + READ_JSON + JOB_FILES.get(self.kind, ""))

    def run(self, output, **keywords):
        """The files whose records were mapped."""
        self.write_code()
        write("calls", "")
        options = self.keywords(output) | keywords
        if self.kind in JOB_FILES:
            self.cluster.run("job.py", "in", **options)
        else:
            sys.modules.pop("weights", None)
            rows = self.cluster.read("in").map(runpy.run_path("job.py")["seen"])
            names = self.cluster.read("names.jsonl")
            random.seed(self.name)
            given = {"rows": rows, "names": names, "options": options, "random": random}
            eval(DATASETS[self.kind], given)
        return set(Path("calls").read_text().split())


def files_in(output):
    files = (path for path in Path(output).rglob("*") if path.is_file())
    found = {str(path.relative_to(output)): path.read_bytes() for path in files}
    return found | {"_SUCCESS": json.loads(found["_SUCCESS"])["counters"]}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", [*JOB_FILES, *DATASETS])
def test_each_run_equals_a_clean_one_and_maps_only_what_is_new(kind, seed, cluster, monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr(stable_cuts, "_PIECES", ((4200, 1), (1 << 20, 2)))
    story = Story(kind, seed, cluster)
    assert story.run("out") == {*story.files()}
    # Each story begins with a change that leaves most of the work as it is.
    of_files = [story.add_file, story.remove_file, story.rewrite_file, story.copy_files]
    others = [story.change_setting, story.change_option, story.stop_part_way]
    changes = [story.add_file, *story.random.sample([*of_files[1:], *others * 2], CHANGES)]
    for number, change in enumerate(changes):
        story.new.clear()
        change()
        mapped = story.run("out")
        story.run(f"clean{number}")
        assert files_in("out") == files_in(f"clean{number}"), change.__name__
        if kind not in REDOES_OTHERS and not story.options.get("maps"):
            assert mapped <= story.new, change.__name__
    assert story.run("out") == set()
