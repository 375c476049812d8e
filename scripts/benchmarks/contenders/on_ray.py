"""Ray Data on two CPUs, already up and warm, with the job's own functions called batch by batch."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import pyarrow

from scripts.benchmarks.contenders.common import as_line, job_of, time_runs

BLOCKS = 4


def _reduced(reducer: Callable[..., Any], pairs: Iterable[Any]) -> Iterable[Any]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return chain.from_iterable(map(reducer, groups, groups.values()))


def _map(batch: pyarrow.Table, workload: str) -> pyarrow.Table:
    job = job_of(workload)
    pairs = chain.from_iterable(map(job.mapper, repeat(None), batch["text"].to_pylist()))
    pairs = list(_reduced(job.combiner, pairs) if hasattr(job, "combiner") else pairs)
    return pyarrow.table({"key": [pair[0] for pair in pairs], "value": [pair[1] for pair in pairs]})


def _reduce(block: pyarrow.Table, workload: str) -> pyarrow.Table:
    pairs = zip(block["key"].to_pylist(), block["value"].to_pylist(), strict=True)
    if workload != "sort":
        pairs = _reduced(job_of(workload).reducer, pairs)
    return pyarrow.table({"text": ["".join([as_line(*pair) + "\n" for pair in pairs])]})


def run(workload: str, source: Path, output: Path) -> None:
    whole_blocks = {"batch_size": None, "batch_format": "pyarrow", "fn_args": [workload]}
    lines = ray.data.read_text(str(source), override_num_blocks=BLOCKS)
    # The sort brings equal keys into one block. `map_groups` would cost a batch for each key.
    texts = lines.map_batches(_map, **whole_blocks).sort("key").map_batches(_reduce, **whole_blocks)
    output.mkdir()
    with open(output / "part-0", "w", encoding="utf-8") as file:
        file.writelines(row["text"] for row in texts.iter_rows())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home:  # short, for its sockets
        # Even with its statistics off, Ray asks the clouds' metadata addresses where it is,
        # unless it finds this file. The last variable keeps it to loopback.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        )
        import ray.data

        settings = {"include_dashboard": False, "log_to_driver": False, "_temp_dir": home}
        with ray.init("local", num_cpus=2, _node_ip_address="127.0.0.1", **settings):
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = False
            context.execution_options.preserve_order = True
            ray.data.range(10_000, override_num_blocks=BLOCKS).sort("id").materialize()
            time_runs(run)
