"""Rivals that call a job's own functions: a loop in one process, and a Pool. All is in memory."""

import json
import os
from collections import defaultdict

from prelude import SOURCE, write_lines


def lines(path=SOURCE, start=0, end=None):
    """The lines that begin in that range of a file, or all those of a folder's files."""
    if os.path.isdir(path):
        return [line for name in sorted(os.listdir(path)) for line in lines(f"{path}/{name}")]
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        data = file.read() if end is None else file.read(max(0, end - 1 - file.tell()))
        if end is not None and file.tell() < end:
            data += file.readline()
    return data.decode().split("\n")[:-1]


def loop(records):
    import job

    _write(_reduce(_group(job.mapper, records)) if hasattr(job, "reducer") else _map(records))


def pool(processes=None):
    """For a file of lines. Each process maps and combines, and the parent reduces."""
    from multiprocessing import Pool

    import job

    processes = processes or os.cpu_count()
    cuts = [os.path.getsize(SOURCE) * n // processes for n in range(processes + 1)]
    with Pool(processes) as workers:
        pieces = workers.starmap(_map_range, zip(cuts, cuts[1:], strict=False))  # noqa: RUF007
    if hasattr(job, "reducer"):
        groups = defaultdict(list)
        for piece in pieces:
            for key, values in piece.items():
                groups[key] += values
        _write(_reduce(groups))


def _map_range(start, end):
    import job

    records = lines(SOURCE, start, end)
    if not hasattr(job, "reducer"):
        return _write(_map(records), f"part-{start}")
    groups = _group(job.mapper, records)
    if hasattr(job, "combiner"):
        return {key: [v for _, v in job.combiner(key, values)] for key, values in groups.items()}
    return groups


def _map(records):
    from job import mapper

    return (pair for index, record in enumerate(records) for pair in mapper(index, record))


def _group(mapper, records):
    groups = defaultdict(list)
    for index, record in enumerate(records):
        for key, value in mapper(index, record):
            groups[key].append(value)
    return groups


def _reduce(groups):
    from job import reducer

    return (pair for key in sorted(groups) for pair in reducer(key, groups[key]))


def _write(pairs, name="part"):
    write_lines((_text(v) if k is None else f"{_text(k)}\t{_text(v)}" for k, v in pairs), name)


def _text(item):
    return item if type(item) in (str, int, float) else json.dumps(item, ensure_ascii=False)
