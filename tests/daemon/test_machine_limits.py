import os

import pytest

from peermr.daemon.machine_limits import default_memory, default_slots

GIB = 1 << 30


@pytest.mark.parametrize(
    ("membership", "files", "slots"),
    [
        (None, {}, 64),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": "1600000 100000", "memory.max": 2 * GIB}, 5),
        ("0::/", {"memory.max": GIB // 16}, 1),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        (
            "4:memory:/docker/1\n1:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": 400000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 4 * GIB}, 11),
    ],
)
def test_slots_stay_within_a_containers_limits(tmp_path, monkeypatch, membership, files, slots):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership is not None:
        contents["proc/self/cgroup"] = membership
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert default_slots(tmp_path) == slots
    if files.get("memory.max") == 2 * GIB:
        assert default_memory(root=tmp_path) == 2 * GIB - (100 << 20)
