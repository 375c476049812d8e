"""`--quick`: the tests of the lower layers that start no process, with fewer generated examples."""

import sys
from pathlib import Path

import pytest
from hypothesis import settings

FOLDERS = {"core", "engine", "formats", "job", "net", "protocol"}
_TESTS = Path(__file__).parent
_PATHS = [_TESTS / name for name in (*FOLDERS, "simulator/scenarios/test_failover.py")]
_STARTS_A_PROCESS = {"os.fork", "os.posix_spawn", "subprocess.Popen"}


class QuickTier:
    def __init__(self):
        self._is_in_a_test = False
        settings.register_profile("quick", settings.default, max_examples=20)
        settings.load_profile("quick")
        sys.addaudithook(self._audit)

    def pytest_ignore_collect(self, collection_path):
        is_wanted = any(
            collection_path.is_relative_to(path) or path.is_relative_to(collection_path)
            for path in _PATHS
        )
        return None if is_wanted else True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self):
        self._is_in_a_test = True
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self):
        self._is_in_a_test = False
        return (yield)

    def _audit(self, event, arguments):
        if event in _STARTS_A_PROCESS and self._is_in_a_test:
            pytest.skip("it starts a process")
