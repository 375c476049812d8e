#!/usr/bin/env python3
"""Let an S3 store fail at each step of a job, and check what the user is left with.

short  the outage lasts 60 s. The job must succeed, with the right bytes and no node blamed.
long   it lasts until the command has given up. What that said must be true, and afterwards the
       same command must give the right bytes under the same name.

The store is the one that AWS_ENDPOINT_URL and the other AWS_ variables name, behind a proxy on
loopback. All trials run side by side. They use a bucket of their own, and delete it at the end.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from peermr.storage.output.decisions import FORMAT_VERSION, Decision
from peermr_protocol import wire
from scripts.benchmarks.outage_proxy import KINDS, Outage, OutageProxy
from tests.support import command
from tests.support.nodes import ProcessCluster

# The first request of each step.
STEPS = {
    "list-input": r"^HEAD .*/in$",
    "claim": r"^PUT .*\.claim$",
    "see-claim": r"^HEAD .*/in/",
    "survey": r"^GET .*prefix=.*\.staging/",
    "read-input": r"^GET .*/in/late",
    "write-part": r"^PUT .*\.part$",
    "write-receipt": r"^PUT .*\.receipt$",
    "build": r"^PUT .*/result-",
    "decide": r"^PUT .*\.decision$",
    "copy-part": r"^PUT .*/out/part-00001$",
    "copy-success": r"^PUT .*/out/_SUCCESS$",
    "retire": r"^POST .*\?delete",
}
PLACES = ("cluster", "own", "sequential")
# Planning opens only the first few inputs, so the last one is first read by a task.
INPUTS = {**{f"early-{number}": b"a b\n" for number in range(8)}, "late": b"b c\n"}
COUNTS = [b"a\t8", b"b\t9", b"c\t1"]
COMMAND_SECONDS = 900


@dataclass(frozen=True)
class Trial:
    place: str
    step: str
    kind: str
    seconds: float

    @property
    def name(self) -> str:
        length = "long" if self.seconds == math.inf else "short"
        return f"{self.place}-{length}-{self.step}-{self.kind}"


@dataclass(frozen=True)
class Bench:
    s3: Any
    bucket: str
    proxy: OutageProxy
    env: Mapping[str, str]
    job: str
    nodes: str

    def run(self, trial: Trial) -> str:
        """What happened, in a few words. AssertionError if that is not what was promised."""
        for name, data in INPUTS.items():
            self.s3.put_object(Bucket=self.bucket, Key=f"{trial.name}/in/{name}", Body=data)
        outage = Outage(f"{trial.name}/", STEPS[trial.step], trial.kind, trial.seconds)
        self.proxy.outages.append(outage)
        began_at = time.monotonic()
        first = self._run_job(trial)
        took = f"{time.monotonic() - began_at:.0f} s, {outage.failed_requests} requests failed"
        outage.is_over.set()
        assert outage.failed_requests, f"the outage never began: {first.stderr}"
        if trial.seconds < math.inf:
            assert first.returncode == 0, first.stderr
            assert not json.loads(first.stdout).get("benched"), f"a node was blamed: {first.stdout}"
            said = "succeeded"
        else:
            said = self._recover(trial, first)
        self._check_output(trial)
        return f"{said} ({took})"

    def _recover(self, trial: Trial, first: subprocess.CompletedProcess[str]) -> str:
        assert first.returncode in (1, 2) and "does not answer" in first.stderr, first.stderr
        said = "refused" if first.returncode == 2 else "failed"
        if "not known yet" in first.stderr:
            said = "not known yet"
        else:
            assert "succeeded" not in self._decisions(trial), f"untrue: {first.stderr}"
        if "`peermr wait " in first.stderr:
            job_id = first.stderr.split("`peermr wait ")[1].partition("`")[0]
            waited = self._peermr("wait", job_id, "--cluster", self.nodes)
            state = "succeeded" if waited.returncode == 0 else "failed"
            assert self._decisions(trial) == [state], waited.stderr
            said += f"; wait: {state}"
        again = self._run_job(trial)
        had_succeeded = again.returncode == 2 and "exists" in again.stderr
        assert again.returncode == 0 or had_succeeded, again.stderr
        return f"{said}; again: {'the output exists' if had_succeeded else 'succeeded'}"

    def _run_job(self, trial: Trial) -> subprocess.CompletedProcess[str]:
        root = f"s3://{self.bucket}/{trial.name}"
        place = {"cluster": ["--cluster", self.nodes], "own": ["--slots", "1"]}
        flags = ["-o", f"{root}/out", "-m1", "-r2", "--json"]
        return self._peermr(
            "run", self.job, f"{root}/in", *flags, *place.get(trial.place, ["--sequential"])
        )

    def _peermr(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        with command.start(*arguments, env=self.env) as process:
            try:
                printed = process.communicate(timeout=COMMAND_SECONDS)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *printed)

    def _check_output(self, trial: Trial) -> None:
        files = self._read(f"{trial.name}/out/")
        assert list(files) == ["_SUCCESS", "part-00000", "part-00001"], list(files)
        assert sorted((files["part-00000"] + files["part-00001"]).splitlines()) == COUNTS
        control = self._read(f"{trial.name}/.peermr/")
        left = [name for name in control if not name.endswith((".claim", ".decision"))]
        assert not left, f"left behind: {left}"

    def _decisions(self, trial: Trial) -> list[str]:
        control = self._read(f"{trial.name}/.peermr/")
        stored = (data for name, data in control.items() if name.endswith(".decision"))
        return [wire.unpack(data, Decision, FORMAT_VERSION).verdict.state for data in stored]

    def _read(self, prefix: str) -> dict[str, bytes]:
        listed = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=prefix).get("Contents", ())
        return {
            key[len(prefix) :]: self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()
            for key in (found["Key"] for found in listed)
        }


@contextmanager
def bench(folder: Path, slots: int, settings: Mapping[str, str]) -> Iterator[Bench]:
    """With two nodes of that many slots. `settings` go into each process's environment."""
    s3, bucket = boto3.client("s3"), f"peermr-outages-{os.urandom(6).hex()}"
    with ExitStack() as stack:
        s3.create_bucket(Bucket=bucket)
        stack.callback(_delete_bucket, s3, bucket)
        proxy = stack.enter_context(OutageProxy(s3.meta.endpoint_url))
        env = {"AWS_ENDPOINT_URL": proxy.endpoint, "no_proxy": "127.0.0.1", **settings}
        cluster = stack.enter_context(ProcessCluster(folder))
        if slots:
            cluster.start(2, slots=slots, env=os.environ | env)
        job = command.write(folder / "count.py", command.WORDCOUNT)
        yield Bench(s3, bucket, proxy, env, job, cluster.addresses)


def _delete_bucket(s3: Any, bucket: str) -> None:
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket):
        if keys := [{"Key": found["Key"]} for found in page.get("Contents", ())]:
            s3.delete_objects(Bucket=bucket, Delete={"Objects": keys})
    s3.delete_bucket(Bucket=bucket)


def plan_trials(
    places: Sequence[str], steps: Sequence[str], kinds: Sequence[str], lengths: Sequence[float]
) -> list[Trial]:
    """The kinds of outage take turns. Only nodes look at a claim, or survey."""
    cases = [
        (place, step, seconds)
        for place in places
        for seconds in lengths
        for step in steps
        if place != "sequential" or step not in ("see-claim", "survey")
    ]
    return [
        Trial(place, step, kinds[number % len(kinds)], seconds)
        for number, (place, step, seconds) in enumerate(cases)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--on", nargs="+", choices=PLACES, default=PLACES)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--only", choices=("short", "long"))
    parser.add_argument("--seconds", type=float, default=60, help="of a short outage")
    parser.add_argument("--apart", type=float, default=1.5, help="seconds between two starts")
    options = parser.parse_args()
    if "AWS_ENDPOINT_URL" not in os.environ:
        parser.error("set AWS_ENDPOINT_URL to the store that is to be used")
    lengths = {"short": [options.seconds], "long": [math.inf], None: [math.inf, options.seconds]}
    trials = plan_trials(options.on, options.steps, options.kinds, lengths[options.only])
    trials.sort(key=lambda trial: -trial.seconds)
    slots = math.ceil(sum(trial.place == "cluster" for trial in trials) / 4)
    failures = 0
    with tempfile.TemporaryDirectory(prefix="peermr-outages-") as folder:
        os.environ.update(XDG_STATE_HOME=folder, PEERMR_TOKEN=os.urandom(32).hex())
        with bench(Path(folder), slots, {}) as ready, ThreadPoolExecutor(len(trials)) as pool:
            runs = []
            for trial in trials:
                runs.append(pool.submit(ready.run, trial))
                time.sleep(options.apart)
            for trial, run in zip(trials, runs, strict=True):
                try:
                    print(f"ok      {trial.name:38} {run.result()}", flush=True)
                except (AssertionError, subprocess.TimeoutExpired) as error:
                    failures += 1
                    print(f"BROKEN  {trial.name:38} {error}", flush=True)
    print(f"{len(trials)} trials, {failures} broken")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
