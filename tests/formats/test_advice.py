"""Advice in an error is for the one input that needs it, and a flag cannot spoil another."""

import gzip
import random
import re
import shlex
from pathlib import Path

import pytest

from peermr.errors import InputError
from tests.support.command import peermr, write
from tests.support.reading import read, read_files, values
from tests.support.running import values_of

TABLE = "id,city\n1,Zürich\n2,Bern\n"


@pytest.mark.parametrize(
    ("odd", "inputs"),
    [
        (TABLE.encode("cp1252"), ["--input", "clean=in/a.csv", "--input", "odd=in/b c.csv"]),
        (f"Cities\n{TABLE}".encode(), ["in"]),
    ],
)
def test_following_the_advice_reads_both_files(folder, odd, inputs):
    Path("in").mkdir()
    write("in/a.csv", f"\ufeff{TABLE}")
    Path("in/b c.csv").write_bytes(odd)
    write("job.py", "def mapper(offset, row):\n    yield row['id'], row['city']\n")
    arguments = ["run", "job.py", *inputs, "--input-format", "csv", "--sequential"]
    failed = peermr(*arguments, status=1 if "--input" in inputs else 2)
    advice = re.search(r"--(?:encoding|skip-rows) (?:'.*?'|[\w=]+)", failed.stderr)[0]
    assert peermr(*arguments, *shlex.split(advice)).stdout == "1\tZürich\n2\tBern\n" * 2


@pytest.mark.parametrize("format", ["lines", "csv", "files"])
@pytest.mark.parametrize(
    ("saved", "named", "advised"),
    [
        ("utf-8-sig", "cp1252", "utf-8"),
        ("utf-8-sig", "shift_jis", "utf-8"),
        ("utf-8", "utf-16-le", "utf-8"),
        ("utf-16", "cp1252", "utf-16"),
        ("utf-16", "utf-16-be", "utf-16"),
        ("utf-32", "utf-16", "utf-32"),
        ("utf-16-be", "utf-8", "utf-16-be"),
    ],
)
def test_a_start_that_contradicts_the_encoding_is_refused(saved, named, advised, format):
    with pytest.raises(InputError, match=rf"/in.*--encoding {advised}$"):
        read(TABLE.encode(saved), format, encoding=named)
    assert "Zürich" in str(values(TABLE.encode(saved), format, encoding=advised))


@pytest.mark.parametrize("format", ["lines", "csv", "files"])
@pytest.mark.parametrize("maps", [2, 9])
@pytest.mark.parametrize("ascii_rows", [0, 9000])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_utf8_is_not_garbled_by_another_files_encoding(format, maps, ascii_rows, pack):
    text = "id,city\n" + "0,Bern\n" * ascii_rows + "1,Zürich\n"
    files = {"/old": text.encode("cp1252"), "/new": pack(text.encode())}
    with pytest.raises(InputError, match=r"/new.*valid UTF-8.*--encoding /new=utf-8"):
        read_files(files, format, maps, encoding="cp1252")
    files["/new"] = pack(f"{text}2,CAFÉ\u2019S\n".encode("cp1252"))  # that row alone is valid UTF-8
    assert "CAFÉ\u2019S" in str(read_files(files, format, maps, encoding="cp1252")[-1])


def test_a_file_that_is_utf8_by_chance_is_read_as_its_own_flag_says(folder):
    Path("a").write_bytes("Zürich".encode("cp1252"))
    Path("b").write_bytes("CAFÉ\u2019S".encode("cp1252"))
    for_one = {"b": {"encoding": "cp1252"}}
    assert values_of("a", "b", encoding="cp1252", for_one=for_one) == ["Zürich", "CAFÉ\u2019S"]


@pytest.mark.parametrize(
    "table", [TABLE, "name,city\nAnn,York\nBob,Bath\n", "n\n1\n2\n", "id,city\n", "id,n\n1,2\n"]
)
def test_a_header_is_not_skipped_for_another_files_title(table):
    files = {"/titled": f"Cities\n{TABLE}".encode(), "/clean": table.encode()}
    with pytest.raises(InputError, match=r"/clean.*this file's header.*--skip-rows /clean=0"):
        read_files(files, "csv", skip_rows=1)


@pytest.mark.parametrize("title", ["Cities", "Cities,", "Cities,of Europe"])
def test_titles_are_skipped_in_several_files(title):
    files = dict.fromkeys(["/a", "/b"], f"{title}\n{TABLE}".encode())
    assert len(read_files(files, "csv", skip_rows=1)) == 4


@pytest.mark.parametrize("format", ["lines", "csv", "jsonl", "files"])
@pytest.mark.parametrize(
    "data",
    [random.Random(1).randbytes(2000), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"%PDF-1.4 \xe2\xe3"],
    ids=len,
)
def test_binary_content_is_not_blamed_on_the_encoding(data, format):
    with pytest.raises(InputError, match="binary") as caught:
        read(gzip.compress(data), format)
    assert "--encoding" not in str(caught.value)
