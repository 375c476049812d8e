"""What must hold after a job, whatever happened to it: the right output, and nothing else left."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.command import staged
from tests.support.nodes import Trouble, wait_until
from tests.support.watched import WatchedCluster


def check_output(output: Path, expected: Path, *, any_order: bool) -> None:
    names, expected_names = _file_names(output), _file_names(expected)
    if names != expected_names:
        raise Trouble(f"the output holds {names}, and the sequential run's {expected_names}")
    parts = [name for name in names if name != "_SUCCESS"]
    if any_order:
        found, wanted = _lines(output, parts), _lines(expected, parts)
        if found != wanted:
            missing, extra = (wanted - found).total(), (found - wanted).total()
            raise Trouble(f"the output lacks {missing} lines, and has {extra} that it should not")
        return
    for name in parts:
        if (output / name).read_bytes() != (expected / name).read_bytes():
            raise Trouble(f"{output / name} differs from {expected / name}")
    if _counters(output) != _counters(expected):
        raise Trouble(f"the counters are {_counters(output)}, not {_counters(expected)}")


def check_calls(cluster: WatchedCluster, output: Path) -> None:
    """What the client of the mode `calls` has found, and that its slots are free."""
    if complaints := output.read_text():
        raise Trouble(complaints[:2000])
    since = time.monotonic()

    def busy() -> list[object]:
        status = cluster.status(since)
        return [node for node in status.nodes if node.busy_slots] if status else ["unknown"]

    _check_empty(busy, "busy slots")


def _file_names(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def _lines(folder: Path, parts: list[str]) -> Counter[bytes]:
    return Counter(line for name in parts for line in (folder / name).read_bytes().splitlines())


def _counters(output: Path) -> object:
    return json.loads((output / "_SUCCESS").read_bytes())["counters"]


def check_reused(output: Path) -> None:
    if "reused_maps" not in json.loads((output / "_SUCCESS").read_bytes())["notes"]:
        raise Trouble("the job reused no map")


def check_no_files(cluster: WatchedCluster, output: Path, *, keeps_work: bool = False) -> None:
    def left() -> list[object]:
        beside = staged(output)
        is_one_runs_work = keeps_work and len(beside) == 1 and beside[0].endswith(".kept")
        return [
            *([] if is_one_runs_work else beside),
            *(path for node in cluster.nodes for path in node.job_files()),
            *(path for node in cluster.nodes for path in node.data_dir.glob("kept/*")),
            *cluster.temp.iterdir(),
        ]

    _check_empty(left, "files")


def check_no_processes() -> None:
    """Needs `adopt_orphans`. Call it once all that was started on purpose has been waited for."""

    def left() -> list[psutil.Process]:
        children = psutil.Process().children()
        return psutil.wait_procs(children, timeout=0)[1]

    try:
        _check_empty(left, "processes")
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _check_empty(left: Callable[[], Sequence[object]], what: str) -> None:
    try:
        wait_until(lambda: not left())
    except Trouble:
        raise Trouble(f"{what} were left behind: {', '.join(map(str, left()))}") from None
