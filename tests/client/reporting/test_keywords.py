import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.client.options import OPTIONS
from peermr.client.reporting.keywords import in_keywords
from peermr.client.reporting.wordings import WORDINGS
from peermr.formats.interface import InputFile
from peermr.showing import show
from peermr_protocol.records.spec import ReadOptions

FLAGS = [flag for option in OPTIONS.values() for flag in (option.flag, option.short_flag) if flag]
with_flags = st.lists(st.sampled_from([*FLAGS, " ", " ", "2", "'", '"', "\\", "x" * 90])).map(
    "".join
)


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        (
            "/a b exists; pass --overwrite to replace it",
            "/a b exists; pass overwrite=True to replace it",
        ),
        ("-m 8 would do, and -r 2.", "maps=8 would do, and reducers=2."),
        ("--resume needs -o, since", "resume=True needs output=, since"),
        ("with --no-backups or --no-header", "with backups=False or no_header=True"),
        ("--no-backups must be True or False", "backups= must be True or False"),
        ("--limit is small (--memory 2G)", 'limit= is small (memory="2G")'),
        ("use --output-format jsonl or records", 'use output_format="jsonl" or "records"'),
        ("--encoding cp1252, or --encoding as it is", 'encoding="cp1252", or encoding= as it is'),
        ("--encoding 'utf-9' is unknown", "encoding='utf-9' is unknown"),
        ("--delimiter ';' or --delimiter , or both", 'delimiter=";" or delimiter="," or both'),
        ("--columns a,b reads less", 'columns=["a", "b"] reads less'),
        ("the job's --param isn't here", "the job's params= isn't here"),
        ("`peermr wait 12ab` goes on", '`cluster.job("12ab").wait()` goes on'),
        ("give it another --data-dir", "give it another --data-dir"),
    ],
)
def test_a_flag_and_its_value_become_a_keyword(said, meant):
    assert in_keywords(said) == meant
    assert in_keywords(meant) == meant


@pytest.mark.parametrize(
    ("flag", "value", "keyword"),
    [
        ("--skip-rows", 2, "skip_rows=2"),
        ("--no-header", None, "no_header=True"),
        ("--delimiter", ";", 'delimiter=";"'),
        ("--input-format", "files", 'format="files"'),
    ],
)
def test_a_flag_for_one_file_becomes_an_input(flag, value, keyword):
    file = InputFile(None, "", ReadOptions(), scope="/ann's --limit 1.csv")
    advice = in_keywords(f"pass {file.flag(flag, value)}, or else")
    assert advice == f"""pass peermr.Input("/ann's --limit 1.csv", {keyword}), or else"""


@given(with_flags)
def test_users_text_stays_as_it_is(text):
    for shown in (repr(text), show(text), show([text.encode()]), f"/data/a {text}"):
        assert in_keywords(f"bad: {shown}; use --limit 1") == f"bad: {shown}; use limit=1"
    for shown in (f"it raised ValueError: {text}", f"Traceback (most recent call last):\n{text}"):
        assert in_keywords(f"-m 2: {shown}") == f"maps=2: {shown}"
    name = f"my --limit {text}"
    assert in_keywords(f"no {name}; use -m 2", [name]) == f"no {name}; use maps=2"


def test_no_wording_leaves_a_flag_for_python():
    texts = [text for wording in WORDINGS.values() for text in (wording.sentence, wording.advice)]
    words = {word.strip("(),;") for text in texts for word in in_keywords(text).split()}
    assert words.isdisjoint(FLAGS)


def test_a_file_that_exists_keeps_its_name_past_any_punctuation(tmp_path):
    (path := tmp_path / "a; --limit 1, -m 2.csv").touch()
    assert in_keywords(f"{path} is odd; use -m 2") == f"{path} is odd; use maps=2"
