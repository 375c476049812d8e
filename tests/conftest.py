import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import quick
from tests.support.isolation import AuditWatch, KernelWatch, isolate

# First of all, so that every thread and process of the tests is born there.
WATCH = AuditWatch() if isolate() else KernelWatch()

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tests that need no process")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(quick.QuickTier())


def pytest_collection_modifyitems(items):
    """Quick tests come last, so that no worker idles while another ends a long module."""
    tests = Path(__file__).parent
    items.sort(key=lambda item: item.path.relative_to(tests).parts[0] in quick.FOLDERS)


def pytest_collection_finish():
    """Spare each garbage collection the walk through all the libraries that the tests import."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests away from the user's token, cluster, logs, cloud account and proxy."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - {"PEERMR_CORE"}:
            if name.startswith(("PEERMR_", "AWS_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for folder in ("CONFIG", "STATE", "CACHE", "DATA"):
            patch.setenv(f"XDG_{folder}_HOME", str(home / folder.lower()))
        patch.setenv("PEERMR_TOKEN", os.urandom(24).hex())
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def network_watch():
    """Fail a test that dials anything but loopback and the machines that it has made."""
    yield WATCH
    if refused := WATCH.take_refused():
        pytest.fail(f"the test tried to connect to {', '.join(refused)}")


@pytest.fixture(scope="session")
def public_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return SHARED_DATA


@pytest.fixture
def no_links(monkeypatch):
    """Nodes cannot link to this process's blocks, as if they had other disks."""
    from peermr.net.remote import Remote

    held = Remote.held_blocks
    monkeypatch.setattr(Remote, "held_blocks", lambda *a, folder="", **k: held(*a, **k))
