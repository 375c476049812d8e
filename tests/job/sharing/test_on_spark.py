import pytest

import peermr
from peermr.client.local.spark import run_on_spark
from peermr.client.planning import pack, plan_job
from peermr.job.sharing.shared import share
from peermr.job.sharing.stored import collecting
from tests.client.local.test_spark import loopback  # noqa: F401


@pytest.mark.spark
def test_spark_gets_shared_and_large_values(loopback, tmp_path):  # noqa: F811
    handle, large = share("shared"), "x" * 300_000
    job = peermr.Job(mapper=lambda index, item: [(handle.value, len(large))])
    with collecting() as stored:
        packed = pack(job, {})
    plan = plan_job(packed, [peermr.items([0])], tmp_path / "out", {})
    assert (len(set(stored)), run_on_spark(plan, loopback, stored).state) == (2, "succeeded")
    assert [part.read_text() for part in (tmp_path / "out").glob("part*")] == ["shared\t300000\n"]
