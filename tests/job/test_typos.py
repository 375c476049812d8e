import pytest

from peermr.errors import Refused
from peermr.job.travel.job_file import load_job_file
from tests.support.command import write

MAPPER = "def mapper(key, value): ...\n"


@pytest.mark.parametrize(
    ("source", "meant"),
    [
        ("def maper(key, value): ...\ndef reducer(key, values): ...", "mapper"),
        (MAPPER + "def reduser(key, values): ...", "reducer"),
        (MAPPER + "def mapper_finall(): ...", "mapper_final"),
        (MAPPER + "input_format = 'csv'", "INPUT_FORMAT"),
        (MAPPER + "SORT_VALUE: bool = True", "SORT_VALUES"),
        (MAPPER + "def mapper_finish(): ...", "mapper_final"),
        (MAPPER + "def mapper_init(): ...\ndef mapper_finish(): ...", "mapper_final"),
        (MAPPER + "def mapper_setup(): ...", "mapper_init"),
        (MAPPER + "def reducer_count(key, values): ...", "reducer"),
        ("def mapper_get_words(key, value): ...\ndef reducer(key, values): ...", "mapper"),
        (MAPPER + "def reducer(key, values): ...\nreducer_count = 2", "REDUCERS"),
        ("def map(key, value): ...", "mapper"),
        (MAPPER + "def reduce(key, values): ...", "reducer"),
    ],
)
def test_a_misspelt_name_is_refused(tmp_path, source, meant):
    with pytest.raises(Refused, match=f"name it `{meant}`"):
        load_job_file(write(tmp_path / "job.py", source), {})


@pytest.mark.parametrize(
    "source",
    [
        "FILE = 'x'\ndef header(): ...\ndef mapper(key, value): header(FILE)",
        MAPPER + "def mapper_old(key, value): ...",
        MAPPER + "HANDLERS = []\n@HANDLERS.append\ndef header(line): ...",
        "def reduce(text): ...\ndef mapper(key, value): reduce(value)",
        MAPPER + "reducer_name = 'x'\ndef mapper_helper(): ...",
        MAPPER + "def mapper2(key, value): ...",
        MAPPER + "def _reducer(key, values): ...",
        MAPPER + "def reducer(key, values): ...\ncombiner = reducer",
    ],
)
def test_other_names_are_the_users_own(tmp_path, source):
    assert load_job_file(write(tmp_path / "job.py", source), {}).steps[0].mapper


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("def steps(): ...", r"add `STEPS = steps\(\)`, or name it `_steps`"),
        ("import operator\npartitioner = operator.mod", "call it in a function"),
    ],
)
def test_what_peermr_would_never_call_is_refused(tmp_path, source, cure):
    with pytest.raises(Refused, match=cure):
        load_job_file(write(tmp_path / "job.py", MAPPER + source), {})
