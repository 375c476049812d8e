import pytest

from peermr.errors import Refused
from peermr.job.definition import Job, Step
from peermr.job.travel.job_file import load_job_file
from tests.support.engine import each, stages_of, write_job

MAPPER = "def mapper(key, value): pass\n"
REDUCER = "def reducer(key, values): pass\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("x = 1", "defines no mapper"),
        (MAPPER + "batch_mapper = mapper", "either a mapper or a batch_mapper"),
        (MAPPER + "combiner = mapper", "combiner needs a reducer"),
        (MAPPER + "TOTAL_ORDER = True", "TOTAL_ORDER needs a reducer"),
        (MAPPER + "SORT_VALUES = True", "SORT_VALUES needs a reducer"),
        (MAPPER + "REDUCERS = 2", "REDUCERS needs a reducer"),
        ("def mapper(line): pass", "called as mapper(key, value), but it takes (line)"),
        ("async def reducer(key, values): pass", "not `async def`"),
        ("def reducer(key, values): pass\nCONCURRENCY = 2", "CONCURRENCY needs a mapper"),
        ("def mapper(key, value): pass\nCONCURRENCY = 0", "CONCURRENCY must be a whole number"),
        ("def writer(file): pass", "writer(file, pairs)"),
        ("def writer(file, pairs): pass\nOUTPUT_FORMAT = 'csv'", "either a writer or"),
        ("mapper = 3", "mapper must be a function"),
        (REDUCER + "REDUCERS = '2'", "REDUCERS must be a whole number"),
        (REDUCER + "REDUCERS = 0", "REDUCERS must be a whole number"),
        (REDUCER + "SORT_VALUES = 'yes'", "SORT_VALUES must be a function"),
        (REDUCER + "TOTAL_ORDER = True\npartitioner = reducer", "drop it or the partitioner"),
        (MAPPER + "BATCH_SIZE = 0", "BATCH_SIZE must be"),
        (MAPPER + "FILES = 'a.txt'", "FILES must be a list"),
        ("INPUT_FORMAT = 'csv'\ndef reader(file): pass", "either a reader or an INPUT_FORMAT"),
        (MAPPER + "STEPS = [mapper]", "STEPS must be a list"),
        ("import peermr\nSTEPS = [peermr.Step()]\nTOTAL_ORDER = True", "belongs in one of the"),
        ("import peermr\nSTEPS = [peermr.Step(combiner=max)]", '"job.py", line 2'),
    ],
)
def test_a_likely_mistake_is_refused_by_name(tmp_path, text, complaint):
    with pytest.raises(Refused) as refusal:
        load_job_file(write_job(tmp_path, text), {})
    assert complaint in str(refusal.value)


@pytest.mark.parametrize(
    "text", ["OUTPUT_FORMAT = 'jsonl'", MAPPER + "from functools import reduce\ncombiner = None"]
)
def test_what_only_looks_like_a_mistake_is_accepted(tmp_path, text):
    assert load_job_file(write_job(tmp_path, text), {}).steps[0].reducer is None


@pytest.mark.parametrize(
    "text",
    [
        "from csv import reader, writer",
        "from csv import DictReader as reader",
        "from functools import reduce as reducer",
        "import csv, io\nwriter = csv.writer(io.StringIO())",
        "import csv, functools\nreader = functools.partial(csv.reader, delimiter=';')\nreader",
    ],
)
def test_nothing_from_the_standard_library_is_a_jobs_function(tmp_path, text):
    job = load_job_file(write_job(tmp_path, MAPPER + text), {})
    assert job.functions() == [job.steps[0].mapper]


@pytest.mark.parametrize(
    "text",
    [
        "mapper_final = collections.Counter().most_common",
        "mapper_final = {}.items",
        "mapper_final = functools.partial(mapper, 1, 2)",
        "@functools.cache\ndef mapper_final(): pass",
    ],
)
def test_the_users_own_may_be_wrapped_in_what_is_from_there(tmp_path, text):
    job = load_job_file(write_job(tmp_path, f"import collections, functools\n{MAPPER}{text}"), {})
    assert job.steps[0].has_final


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("def writer(text): return text", "writer"),
        ("reader = 3", "reader"),
        ("OUTPUT_SUFFIX = '.jpg'", "OUTPUT_SUFFIX"),
        ("FILES = 3", "FILES"),
        ("CONCURRENCY = 5\nSTEPS = [Step(mapper=mapper, concurrency=CONCURRENCY)]", "CONCURRENCY"),
    ],
)
def test_a_refusal_over_a_name_says_how_to_keep_it(tmp_path, text, name):
    with pytest.raises(Refused, match=f"call it `_{name}`"):
        load_job_file(write_job(tmp_path, f"from peermr import Step\n{MAPPER}{text}"), {})


def test_an_unknown_keyword_is_refused():
    with pytest.raises(Refused, match="no 'reduce'"):
        Job(reduce=each)


def test_the_flag_overrides_the_jobs_reducers_but_not_one_steps():
    def plan(job, flag):
        return [(s.maps, s.reducers, s.kind == "sampling") for s in stages_of(job, 9, 5, flag)]

    assert plan(Job(reducer=each), None) == [(9, 5, False)]
    assert plan(Job(reducer=each, reducers=2), 3) == [(9, 3, False)]
    steps = [Step(reducer=each, total_order=True), Step(reducer=each, reducers=1), Step()]
    job = Job(steps=steps, reducers=2)
    assert plan(job, None) == [(4, 0, True), (9, 2, False), (2, 1, False), (1, 0, False)]
    assert plan(job, 1) == [(9, 1, False), (1, 1, False), (1, 0, False)]
