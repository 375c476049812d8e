import pytest

from tests.support.command import WORDCOUNT, write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("wordcount.py", WORDCOUNT)
    write("words.txt", "b a\na c\na b\n")
    return tmp_path
