"""The cluster's state as Prometheus metrics.

All are gauges, read afresh from the last status: a count can fall when a node is lost or another
coordinator takes over, and a series ends with its node or job.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from operator import attrgetter

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from peermr.dashboard.monitor import Monitor
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import CallerStatus, JobStatus, NodeStatus

MAX_JOBS = 32
MAX_CALLERS = 32
MAX_COUNTERS = 32  # of each job
MAX_STEPS = 32  # of each job
MAX_LABEL_CHARACTERS = 200

Samples = Mapping[tuple[str, ...], float]


class ClusterMetrics(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        is_up = self._monitor.problem is None
        yield _gauge("up", "1 while a coordinator answers", [], {(): is_up})
        if is_up:
            status = self._monitor.status
            yield from _cluster_metrics(status)
            yield from _node_metrics(status.nodes, status.ballot.node)
            yield from _caller_metrics(status.callers[:MAX_CALLERS])
            yield from _job_metrics(list(islice(self._monitor.jobs.values(), MAX_JOBS)))


def _cluster_metrics(status: Status) -> Iterator[Metric]:
    yield _gauge("term", "The coordinator's term", [], {(): status.ballot.term})
    states = Counter(job.state for job in status.jobs)
    jobs: Samples = {(s,): states[s] for s in ("running", "succeeded", "failed", "cancelled")}
    yield _gauge("jobs", "Running jobs, and the ended ones still remembered", ["state"], jobs)


def _node_metrics(nodes: Sequence[NodeStatus], coordinator: str) -> Iterator[Metric]:
    def each(name: str, meaning: str, read: Callable[[NodeStatus], float]) -> Metric:
        return _gauge(f"node_{name}", meaning, ["node"], {(n.address,): read(n) for n in nodes})

    yield each("alive", "1 for a live node, 0 for a lost one", lambda n: n.alive)
    yield each("coordinator", "1 for the coordinator", lambda n: n.address == coordinator)
    yield each("problem", "1 if it reports a problem", lambda n: n.problem is not None)
    yield each("builds", "Environments that it is building", lambda n: n.builds)
    for name, what in (("slots", "Slots"), ("memory_bytes", "Memory"), ("gpus", "GPUs")):
        yield each(name, f"{what} that it offers", partial(_offered, name))
        yield each(f"busy_{name}", f"{what} that tasks and calls hold", attrgetter(f"busy_{name}"))
    versions: Samples = {(n.address, n.info.peermr, n.info.python): 1 for n in nodes if n.info}
    yield _gauge("node_info", "A node's versions", ["node", "peermr", "python"], versions)


def _offered(name: str, node: NodeStatus) -> float:
    return getattr(node.info, name) if node.alive and node.info else 0


def _caller_metrics(callers: Sequence[CallerStatus]) -> Iterator[Metric]:
    names: Samples = {(each.id, each.name): 1 for each in callers}
    yield _gauge("caller_info", "A client that makes calls", ["caller_id", "name"], names)
    slots: Samples = {(each.id,): each.slots for each in callers}
    yield _gauge("caller_slots", "Slots that its calls hold", ["caller_id"], slots)
    calls: Samples = {
        (each.id, state): count
        for each in callers
        for state, count in (
            ("waiting", each.waiting),
            ("running", each.running),
            ("done", each.done),
        )
    }
    yield _gauge("caller_calls", "Its calls", ["caller_id", "state"], calls)


def _job_metrics(jobs: Sequence[JobStatus]) -> Iterator[Metric]:
    def each(
        name: str, meaning: str, labels: Sequence[str], read: Callable[[JobStatus], Samples]
    ) -> Metric:
        samples = {(job.id, *key): value for job in jobs for key, value in read(job).items()}
        return _gauge(f"job_{name}", meaning, ["job_id", *labels], samples)

    yield each("info", "Name and state", ["name", "state"], lambda job: {(job.name, job.state): 1})
    yield each("start_time_seconds", "When it was submitted", [], lambda j: {(): j.submitted_at})
    yield each("seconds_left", "An estimate, while there is one", [], _seconds_left)
    yield each("step_done_ratio", "How much of a step is done", ["step"], _by_step("share"))
    yield each("step_seconds", "How long a step has taken", ["step"], _by_step("seconds"))
    yield each("step_records", "Records that a step has written", ["step"], _by_step("records"))
    yield each("tasks", "Map and reduce tasks", ["kind", "state"], _tasks)
    yield each("regions", "Regions of the shuffle", ["state"], _regions)
    yield each("attempts", "Attempts known to this coordinator", ["kind"], _attempts)
    yield each("bytes", "Bytes read, shuffled and written", ["phase"], _bytes)
    yield each("records", "Records read and written", ["phase"], _records)
    yield each("benched_nodes", "Nodes that take no part", [], lambda job: {(): len(job.benched)})
    yield each("counter", "The job's own counters", ["name"], _counters)


def _seconds_left(job: JobStatus) -> Samples:
    return {} if job.seconds_left is None else {(): job.seconds_left}


def _by_step(field: str) -> Callable[[JobStatus], Samples]:
    return lambda job: {
        (str(number),): getattr(step, field)
        for number, step in enumerate(job.by_step[:MAX_STEPS], 1)
    }


def _tasks(job: JobStatus) -> Samples:
    return {
        (kind, state): count
        for kind, tasks in (("map", job.maps), ("reduce", job.reduces))
        for state, count in (
            ("waiting", max(tasks.total - tasks.done - tasks.running, 0)),
            ("running", tasks.running),
            ("done", tasks.done),
        )
    }


def _regions(job: JobStatus) -> Samples:
    return {("waiting",): job.shuffle.total - job.shuffle.done, ("done",): job.shuffle.done}


def _attempts(job: JobStatus) -> Samples:
    counts = job.attempts
    return {
        ("started",): counts.started,
        ("failed",): counts.failed,
        ("lost",): counts.lost,
        ("backup",): counts.backups,
    }


def _bytes(job: JobStatus) -> Samples:
    return {
        ("input",): job.tally.input_bytes,
        ("shuffle",): job.shuffle_bytes,
        ("output",): job.output_bytes,
    }


def _records(job: JobStatus) -> Samples:
    return {("input",): job.tally.input_records, ("output",): job.output_records}


def _counters(job: JobStatus) -> Samples:
    return {(name,): amount for name, amount in sorted(job.tally.counters.items())[:MAX_COUNTERS]}


def _gauge(name: str, meaning: str, labels: Sequence[str], samples: Samples) -> Metric:
    family = GaugeMetricFamily(f"peermr_{name}", meaning, labels=labels)
    # By way of a dict, since two long names that are cut alike must not make a series twice.
    for key, value in {tuple(map(_label, key)): value for key, value in samples.items()}.items():
        family.add_metric(key, value)
    return family


def _label(text: str) -> str:
    return text[:MAX_LABEL_CHARACTERS].encode(errors="backslashreplace").decode()
