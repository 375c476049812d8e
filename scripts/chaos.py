#!/usr/bin/env python3
"""Run a job on real nodes while hurting them, their links and their disks, and check the result.

The output must equal a sequential run's, and no process or scratch file may be left. Faults fall
at points of the job's progress that the seed picks, and a run in which none landed fails.
Needs Linux.

    chaos.py                                     one run, from a random seed
    chaos.py --runs 100 --seed 0                 seeds 0 to 99, over all examples and modes
    chaos.py --example sort --mode survivor
    chaos.py -n 64 --mode coordinator
    chaos.py --mode calls                        an executor's calls, each of which is checked
    chaos.py -- run job.py data/ -m 24 -r 6      your own job, without -o
    chaos.py -- stream --mapper 'tr a-z A-Z' data/ -m 24
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from peermr.core import COMPILED
from tests.support.chaos import checks, disks
from tests.support.chaos.examples import (
    EXAMPLES,
    PAUSE_VARIABLE,
    prepare_example,
    with_earlier_input,
)
from tests.support.chaos.faults import MODES, plan_faults
from tests.support.chaos.storm import CallStorm, Storm
from tests.support.command import COMMAND
from tests.support.isolation import isolate
from tests.support.network import MAX_MACHINES
from tests.support.nodes import Trouble, leave_at_once
from tests.support.orphans import adopt_orphans
from tests.support.watched import WatchedCluster

TASK_PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class Reference:
    """A command without its output, and what it writes when run sequentially."""

    command: Sequence[str]
    output: Path


def parse_options() -> argparse.Namespace:
    modes = "".join(f"\n  {mode:<13}{meaning}" for mode, meaning in MODES.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"modes:{modes}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--seed", type=int, default=Random().randrange(10**6), help="default: a random one")
    add("--runs", type=int, default=1, metavar="K", help="seeds in a row, up to the first failure")
    add("-n", "--nodes", type=int, default=5, metavar="N", help="default: 5")
    add("--faults", type=int, default=3, metavar="N", help="for each run; default: 3")
    add("--plain-nodes", type=int, metavar="N", help="with the plain Python core; default: half")
    add("--mode", choices=MODES, help="default: by the seed")
    add("--example", choices=EXAMPLES, help="run on generated text; default: by the seed")
    add("--any-order", action="store_true", help="compare lines, not bytes: for random jobs")
    add("--keep", action="store_true", help="the last run's logs and files, even if it passes")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for a job; default: 300")
    add("command", nargs="*", help="after --: `run ...` or `stream ...`, in place of an example")
    options = parser.parse_args()
    if not 2 <= options.nodes <= MAX_MACHINES:
        parser.error(f"--nodes takes 2 to {MAX_MACHINES}")
    if min(options.runs, options.faults) < 1:
        parser.error("--runs and --faults take 1 or more")
    if options.command and (options.example or options.command[0] not in ("run", "stream")):
        parser.error("give either --example, or a command that starts with `run` or `stream`")
    if options.plain_nodes is None:
        options.plain_nodes = options.nodes // 2 if COMPILED else options.nodes
    if not (0 if COMPILED else options.nodes) <= options.plain_nodes <= options.nodes:
        parser.error(
            "--plain-nodes takes 0 to --nodes, and all of them if the core is not compiled"
        )
    options.modes = [options.mode] if options.mode else list(MODES)
    if "calls" in options.modes and (options.command or options.example):
        if options.mode:
            parser.error("the mode calls takes no job")
        options.modes.remove("calls")
    for mode, find_obstacle in (("partition", isolate), ("disk", disks.hide_mounts)):
        if mode in options.modes and (reason := find_obstacle()):
            if options.mode:
                parser.error(reason)
            print(f"the mode {mode} is left out: {reason}")
            options.modes.remove(mode)
    return options


def make_reference(name: str, mode: str, options: argparse.Namespace, folder: Path) -> Reference:
    """Runs the job sequentially, unless an earlier seed has."""
    own = options.command and [*COMMAND, *options.command]
    command = own or prepare_example(name, options.nodes, folder)
    flags = ["--incremental"] if mode == "incremental" else []
    reference = Reference([*command, *flags], folder / "".join([f"sequential-{name}", *flags]))
    if not reference.output.exists():
        run_sequentially(reference.command, reference.output)
    return reference


def run_sequentially(command: Sequence[str], output: Path) -> None:
    run = subprocess.run([*command, "-o", output, "--sequential"], capture_output=True)
    if run.returncode != 0:
        raise Trouble(f"the sequential run failed:\n{run.stderr.decode(errors='replace')}")


@contextmanager
def make_cluster(
    seed: int, mode: str, options: argparse.Namespace, folder: Path
) -> Iterator[WatchedCluster]:
    slowness = max(1, options.nodes / 8)  # the nodes share this machine's cores
    cluster = WatchedCluster(folder, options.nodes, in_namespaces=mode == "partition")
    cluster.ask_seconds *= slowness
    with cluster, disks.own_disks(cluster.nodes if mode == "disk" else []):
        plain = Random(f"cores {seed}").sample(cluster.nodes, options.plain_nodes)
        for node in cluster.nodes:
            node.env = os.environ | {PAUSE_VARIABLE: str(TASK_PAUSE_SECONDS * slowness)}
            node.env |= {"PEERMR_CORE": "plain"} if node in plain else {}
        cluster.assemble()
        yield cluster


def run_seed(
    seed: int, mode: str, reference: Reference | None, options: argparse.Namespace, folder: Path
) -> int:
    """Returns how many faults landed. Calls need no reference."""
    output = folder / "output"
    with ExitStack() as stack:
        stack.callback(checks.check_no_processes)
        cluster = stack.enter_context(make_cluster(seed, mode, options, folder))
        has_earlier_run = mode == "incremental" and not options.command
        if reference and has_earlier_run:
            with with_earlier_input(Random(seed), folder.parent):
                run_sequentially(reference.command, output)
        faults = plan_faults(Random(seed), mode, options.faults, options.nodes)
        storm = (Storm if reference else CallStorm)(cluster, faults, output)
        storm.run(reference.command if reference else (), options.timeout)
        if reference:
            checks.check_output(output, reference.output, any_order=options.any_order)
        if has_earlier_run:
            checks.check_reused(output)
        if not storm.landed:
            raise Trouble("the job ended before any fault landed; give it more input, or more -m")
        # Nodes that were away must clear up too.
        cluster.assemble()
        if not reference:
            checks.check_calls(cluster, output)
        checks.check_no_files(cluster, output, keeps_work=mode == "incremental")
        leave_at_once(cluster.nodes)
    same = "lines" if options.any_order else "bytes"
    found = f"the same {same} as the sequential run" if reference else "every call's own outcome"
    storm.tell(f"{found}, and nothing left behind")
    return storm.landed


def replay_command(seed: int, mode: str, options: argparse.Namespace) -> str:
    words = [sys.argv[0], "--seed", seed, "--mode", mode, "-n", options.nodes]
    words += ["--faults", options.faults, "--plain-nodes", options.plain_nodes]
    words += ["--any-order"] if options.any_order else []
    words += ["--example", options.example] if options.example else []
    words += ["--", *options.command] if options.command else []
    return shlex.join(map(str, words))


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    adopt_orphans()
    folder = Path(tempfile.mkdtemp(prefix="peermr-chaos-"))
    started_at, landed = time.monotonic(), 0
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder)
        for seed in range(options.seed, options.seed + options.runs):
            mode = options.modes[seed % len(options.modes)]
            example = options.example or Random(f"example {seed}").choice(list(EXAMPLES))
            name = "calls" if mode == "calls" else "your job" if options.command else example
            nodes = f"{options.nodes} nodes, {options.plain_nodes} with the plain core"
            print(f"seed {seed}: {name} on {nodes}, mode {mode}", flush=True)
            shutil.rmtree(folder / "run", ignore_errors=True)
            try:
                reference = None if mode == "calls" else make_reference(name, mode, options, folder)
                landed += run_seed(seed, mode, reference, options, folder / "run")
            except Trouble as trouble:
                cleanup.pop_all()
                print(f"FAILED: {trouble}\nlogs and files are kept in {folder}", file=sys.stderr)
                print(f"the same faults: {replay_command(seed, mode, options)}", file=sys.stderr)
                return 1
        if options.keep:
            cleanup.pop_all()
            print(f"logs and files are kept in {folder}")
    seconds = time.monotonic() - started_at
    print(f"passed: {options.runs} of {options.runs} runs, {landed} faults, {seconds:.0f} s")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
