import os
import sys

import pytest

from tests.packages.wheels import BarePython, index_settings, slow_to_build, wheel

FRUIT = """
class Apple:
    def __init__(self, weight):
        self.weight = weight

class Rotten(Exception):
    pass
"""


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for version in ("1.0", "2.0"):
        wheel(folder, "fruit", version, FRUIT)
    wheel(folder, "basket", "1.0", requires=["fruit<2", "lid; sys_platform == 'darwin'", "peermr"])
    wheel(folder, "lid", "1.0")
    slow_to_build(folder, "slow", "1.0")
    return folder


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    return BarePython(tmp_path_factory.mktemp("bare"))


@pytest.fixture
def own_index(wheels, tmp_path, monkeypatch):
    """This process sees only the wheels, and has an empty cache."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    for name, value in index_settings(wheels, tmp_path / "cache").items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_packages(tmp_path, monkeypatch):
    """A folder whose distributions this process has, for the length of a test."""
    (folder := tmp_path / "own" / "site-packages").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])
    yield folder
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
