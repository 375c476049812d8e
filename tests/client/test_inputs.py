"""Reading options for one input, from Python and from the command."""

from pathlib import Path

import pytest

import peermr
from peermr.client import planning
from tests.support import command

CITIES = "INPUT_FORMAT = 'csv'\ndef mapper(offset, row):\n    yield row['id'], row['city']\n"


@pytest.fixture(autouse=True)
def tables():
    command.write("cities.py", CITIES)
    Path("data").mkdir()
    Path("data/new.csv").write_text("id,city\n1,Zürich\n", "utf-8-sig")
    Path("data/old.csv").write_text("id,city\n2,Genève\n", "cp1252")
    Path("titled.csv").write_text("Cities of 2026\nid,city\n3,Bern\n4,Chur\n")


def plan(*inputs, for_one=None, **options):
    packed = planning.pack("cities.py", options, owns_process=True)
    return planning.plan_job(packed, inputs, "out", options, for_one).draft


def test_flags_for_a_name_and_for_a_file_in_a_folder_leave_the_other_inputs_alone():
    flags = "data --input t=titled.csv --skip-rows t=1 --encoding data/old.csv=cp1252"
    done = command.peermr("run", "cities.py", *flags.split())
    assert done.stdout == "1\tZürich\n2\tGenève\n3\tBern\n4\tChur\n"


def test_an_input_takes_the_keywords_of_run_for_itself():
    inputs = [
        "data/new.csv",
        peermr.Input("data/old.csv", encoding="cp1252"),
        peermr.Input("titled.csv", skip_rows=1),
    ]
    with peermr.connect(slots=1) as cluster:
        cities = [city for _, city in cluster.run("cities.py", inputs)]
    assert cities == ["Zürich", "Genève", "Bern", "Chur"]


def test_a_stream_job_decodes_only_the_input_that_has_an_encoding():
    flags = "--input old=data/old.csv --encoding old=cp1252 data/old.csv --mapper cat --sequential"
    done = command.peermr("stream", *flags.split(), text=False)
    assert done.stdout.split()[1::2] == ["2,Genève".encode(name) for name in ("cp1252", "utf-8")]


def test_the_narrowest_setting_wins():
    for name in ("data/new.csv", "data/old.csv", "titled.csv"):
        Path(name).write_text("id,city\n1,Bern\n")
    for_one = {"d": {"encoding": "cp1250"}, "./data/old.csv": {"encoding": "cp1252"}}
    named = peermr.Input("data", "d", allow_ragged=False)
    spec = plan(named, "titled.csv", for_one=for_one, encoding="latin-1", allow_ragged=True)
    reads = [source.read or spec.read for source in spec.sources]
    assert [(read.encoding, read.allow_ragged) for read in reads] == [
        ("cp1250", False),
        ("cp1252", False),
        ("latin-1", True),
    ]


@pytest.mark.parametrize(
    ("given", "for_one", "complaint"),
    [
        ("data", {"olde": {"encoding": "cp1252"}}, "--encoding is given for 'olde'"),
        (peermr.Input("data", format="lines", delimiter=";"), {}, "needs --input-format csv"),
        (peermr.Input("data", skip_rows=-1), {}, "--skip-rows must be"),
        (peermr.Input("data", encoding="klingon"), {}, "klingon"),
        (peermr.Input("data", no_header="no"), {}, "True or False"),
    ],
)
def test_a_setting_for_one_input_that_cannot_be_honoured_is_refused(given, for_one, complaint):
    with pytest.raises(peermr.Refused, match=complaint):
        plan(given, for_one=for_one)
