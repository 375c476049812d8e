import pytest

from tests.support.command import WORDCOUNT, write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A current folder with a job and an input, and a temp folder of its own to watch."""
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.chdir(tmp_path)
    write("wordcount.py", WORDCOUNT)
    write("words.txt", "b a\na c\na b\n")
    return tmp_path
