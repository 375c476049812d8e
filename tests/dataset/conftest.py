import pytest

import peermr


@pytest.fixture(scope="package")
def cluster():
    with peermr.connect(slots=2) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
