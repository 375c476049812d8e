import os
import subprocess
import sys

import pytest

from peermr.storage.owners import owner_is_dead, this_host, this_process
from peermr_protocol.records.spec import Claim


@pytest.fixture(scope="module")
def gone_pid():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        return process.pid


def is_dead(owner, host=None):
    return owner_is_dead(Claim("job", "/out", 0, host or this_host(), owner=owner))


def test_a_live_process_or_no_owner_is_not_dead():
    assert not is_dead(this_process())
    assert not is_dead(None)


def test_a_later_process_with_the_same_pid_is_not_the_owner():
    _, started, namespace = this_process().split()
    assert is_dead(f"{os.getpid()} {float(started) - 60} {namespace}")


def test_death_is_provable_only_on_the_same_host_and_in_the_same_namespace(gone_pid):
    _, started, namespace = this_process().split()
    assert is_dead(f"{gone_pid} {started} {namespace}")
    assert not is_dead(f"{gone_pid} {started} {namespace}", host="another-host")
    assert not is_dead(f"{gone_pid} {started} pid:[1]")
