"""`cluster.read` and `take`, on a real node."""

import gzip
import io
import os
import zipfile
from datetime import date, timedelta
from itertools import count
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peermr
from peermr.dataset import taking
from tests.support.s3 import s3, s3_server  # noqa: F401


def save(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def zipped(name, text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, text)
    return file.getvalue()


def test_each_file_is_read_as_its_name_says_and_an_option_goes_to_those_that_take_it(cluster):
    save(
        {
            "in/a.csv.gz": gzip.compress(b"title\nn;s\n1;\n"),
            "in/b.jsonl": '{"n": 2}\n',
            "in/c": parquet(n=[3]),
            "in/d.zip": zipped("d.tsv", "title\nn\ts\n4\tx\n"),
            "in/e.log": "five\n",
        }
    )
    found = cluster.read("in", types={"n": int}, skip_rows=1).collect()
    assert found == [{"n": 1, "s": ""}, {"n": 2}, {"n": 3}, {"n": 4, "s": "x"}, "five"]
    whole = cluster.read("in/e.log", format="files").union(
        cluster.read("in/e.log", format="binary")
    )
    assert whole.collect() == [
        (os.path.abspath("in/e.log"), each) for each in ("five\n", b"five\n")
    ]


def test_two_reads_of_one_file_keep_their_own_options(cluster):
    save({"a.csv": "a,b\n1,2\n"})
    typed, raw = cluster.read("a.csv", types={"a": int}), cluster.read("a.csv", no_header=True)
    found = typed.select("a").union(raw.select("column_2")).collect()
    assert found == [{"a": 1}, {"column_2": "b"}, {"column_2": "2"}]


@pytest.mark.parametrize(
    ("format", "items"),
    [
        ("text", ['"a\\\\b"', "a\nb", '"a\\\\b"', "c\td"]),
        ("jsonl", [{"key": 1, "value": None}, [1], "a"]),
        ("csv", [{"a": "=1", "b": ""}, {"a": "a", "b": "b"}]),
        ("parquet", [{"day": date(2026, 1, 1), "n": None}, {"day": None, "n": 2**63}]),
        ("records", [(None, 1), {1}, None]),
    ],
)
def test_what_was_written_is_read_back(cluster, format, items):
    cluster.dataset(items).write("out", output_format=format)
    assert cluster.read("out").collect() == items


def test_a_jobs_pairs_are_items_unless_no_part_has_a_key(cluster):
    job = peermr.Job(mapper=lambda n, word: [(word, n)])
    keyed = cluster.run(job, peermr.items([None, "b"]), maps=2)
    assert (len(keyed.parts), cluster.read(keyed).collect()) == (2, [(None, 0), ("b", 1)])
    assert cluster.read(cluster.run(job, peermr.items([None, None]))).collect() == [0, 1]


def test_where_chooses_files_before_any_is_looked_at(cluster):
    save({f"t/year={year}/kind=a%2Fb/x.parquet": parquet(n=[year % 10]) for year in (2025, 2026)})
    os.makedirs("t/year=1999")
    os.symlink("nowhere", "t/year=1999/x.parquet")
    late = cluster.read("t", where=lambda part: part["year"] > 2025)
    assert late.collect() == [{"n": 6, "year": 2026, "kind": "a/b"}]
    named = cluster.read("t/year=2025", "t/year=2026", where=lambda part: part["year"] == 2025)
    assert named.take(9) == [{"n": 5, "kind": "a/b"}]
    with pytest.warns(peermr.PeermrWarning, match="(?s)`where` chose no file.*{'year': 1999}"):
        assert cluster.read("t", where=lambda part: part["year"] == "2026").count() == 0
    with pytest.raises(KeyError, match=r"was given {'year': 1999}, for the files in /"):
        cluster.read("t", where=lambda part: part["kind"]).collect()


def test_where_and_take_leave_out_parts_of_an_output_in_a_bucket(s3, monkeypatch):  # noqa: F811
    def mapper(_, n):
        peermr.emit(f"n={n}", None, {"square": n * n})
        return ()

    with peermr.connect(slots=1) as cluster:  # whose nodes know the server
        url = f"{s3.url}/out"
        cluster.run(peermr.Job(mapper=mapper), range=3, output=url, output_format="jsonl")
        assert cluster.read(url, where=lambda part: part["n"] == 2).collect() == [
            {"square": 4, "n": 2}
        ]
        monkeypatch.setattr(taking, "_FIRST_FILES", 1)
        assert cluster.read(url).take(1) == [{"square": 0, "n": 0}]


def test_a_cell_that_does_not_fit_is_a_bad_record(cluster):
    save({"a.csv": "n,s\n1,a\nx,b\n,c\n"})
    rows = cluster.read("a.csv", types={"n": int})
    with pytest.raises(peermr.JobFailed, match=r"(?s)'n' has 'x'.*a\.csv, offset 8"):
        rows.select("s").collect()
    assert rows.collect(skip_bad_records=1) == [{"n": 1, "s": "a"}, {"n": None, "s": "c"}]
    assert rows.take(1) == [{"n": 1, "s": "a"}]


@pytest.mark.parametrize(
    ("path", "options", "problem"),
    [
        ("a.csv", {"types": {"cent": int}}, "'cent', which no file has; the columns are 'cents'"),
        ("a.csv", {"types": {"cents": "int"}}, "not 'cents': 'int'"),
        ("a.txt", {"types": {"cents": int}}, 'is read as lines; if it is CSV, pass format="csv"'),
        ("a.txt", {"delimiter": ";"}, 'delimiter= needs input_format="csv"'),
        ("a.txt", {"format": "xml"}, "unknown input format 'xml'"),
        ("a.txt", {"where": "year > 3"}, "takes a function"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(cluster, path, options, problem):
    save({path: "cents\n1\n"})
    with pytest.raises(peermr.Refused, match=problem):
        cluster.read(path, **options).collect()


def test_a_column_that_is_not_needed_is_not_read(cluster):
    data = bytearray(parquet(a=range(50_000), b=range(50_000)))
    start = pq.read_metadata(io.BytesIO(data)).row_group(0).column(1).dictionary_page_offset
    data[start : start + 100] = bytes(100)
    save({"a.parquet": data})
    assert cluster.read("a.parquet").select("a").collect()[-1] == {"a": 49_999}
    assert cluster.read("a.parquet").count() == 50_000
    with pytest.raises(peermr.JobFailed, match="damaged"):
        cluster.read("a.parquet").collect()


def test_a_misspelt_column_is_told_beside_all_that_there_are(cluster):
    save({"a.csv": "id,city\n1,Bern\n"})
    with pytest.raises(peermr.JobFailed, match=r"no column 'cty'.*'id', 'city'"):
        cluster.read("a.csv", types={"id": int}).select("id", "cty").collect()


def test_a_data_frame_stays_a_table(cluster):
    frame = pd.DataFrame({"n": pd.array([1, None], "Int8"), "at": pd.to_datetime([0, 1], unit="D")})
    kinds = cluster.dataset(frame).map_batches(
        lambda table: [str(table.schema.field("n").type)], batch_format="arrow"
    )
    assert set(kinds.collect()) == {"int8"}
    assert list(cluster.map(lambda row: row["at"].day_name(), frame)) == ["Thursday", "Friday"]


def test_take_fails_on_nothing_that_comes_after_its_items(cluster):
    save({"in/a.csv": 'n\n1\n2\n0\n"unclosed\n', "in/b.csv": "n,n\n", "in/c.parquet": "no"})
    rows = cluster.read("in", types={"n": int})
    assert rows.take(3) == [{"n": 1}, {"n": 2}, {"n": 0}]
    assert rows.map(lambda row: 2 // row["n"]).take(2) == [2, 1]
    assert rows.flat_map(lambda row: count(row["n"])).take(3) == [1, 2, 3]
    assert rows.union(cluster.read("absent")).take(1) == [{"n": 1}]
    assert rows.map(lambda _: os.getpid()).take(1) != [os.getpid()]
    assert rows.take(0) == []


def test_take_goes_on_through_files_inputs_and_sides_until_it_has_enough(cluster, monkeypatch):
    monkeypatch.setattr(taking, "_FIRST_FILES", 1)
    monkeypatch.setattr(taking, "_GROWTH", 2)
    save({f"{'ab'[n // 6]}/{n:02}.txt": f"{2 * n}\n{2 * n + 1}\n" for n in range(12)})
    numbers = cluster.read("a", "b/*.txt").map(int)
    few = numbers.filter(lambda n: n % 11 == 0)
    assert few.take(9) == [0, 11, 22]
    both = few.union(cluster.dataset([8, 9])).union(numbers).map_batches(lambda few: few)
    assert both.take(7) == [0, 11, 22, 8, 9, 0, 1]


def test_take_stops_early_through_a_broadcast_join_and_functions_with_other_needs(cluster):
    save({"a.jsonl": '{"n": 1}\n{"n": 2}\nbad\n'})
    names = cluster.dataset([{"n": 2, "name": "two"}])
    rows = cluster.read("a.jsonl").map(dict).map(dict, cpus=2)
    assert rows.take(2) == [{"n": 1}, {"n": 2}]
    assert rows.join(names, on="n", broadcast=True).take(1) == [{"n": 2, "name": "two"}]


def test_take_refuses_a_typed_column_only_if_it_has_seen_every_file(cluster):
    for number in range(20):
        Path(f"{number:02}.csv").write_text("a\n1\n" if number < 19 else "a,new\n1,2\n")
    assert cluster.read("*.csv", types={"new": int}).take(1) == [{"a": "1"}]
    with pytest.raises(peermr.Refused, match="'new', which no file has"):
        cluster.read("0*.csv", types={"new": int}).take(1)


def test_a_small_limit_calls_a_function_only_for_the_items_that_it_keeps(cluster):
    def counted(number):
        peermr.count("calls")
        return number

    result = cluster.dataset(range(100_000)).map(counted).limit(7).run()
    assert ([number for _, number in result], result.counters) == (list(range(7)), {"calls": 7})


@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
def test_a_json_file_is_json_lines_and_to_a_job_only_lines(cluster, name):
    text = b'\xef\xbb\xbf{"a": [1]}\r\n {"a": 2}\n'
    save({name: gzip.compress(text) if name.endswith("gz") else text})
    assert cluster.read(name).collect() == [{"a": [1]}, {"a": 2}]
    result = cluster.run(peermr.Job(reducer=lambda _, lines: [(None, *lines)]), name, reducers=1)
    assert [line for _, line in result] == ['{"a": [1]}', ' {"a": 2}']


@pytest.mark.parametrize(("text", "cause"), [
    ('[{"a": 1}, {"a": 2}]', "an array"),
    ('\ufeff\n[\n{"a": 1}\n]', "an array"),
    ('{\r\n  "a": 1\r\n}', "an indented document"),
    ('{"a": [\n  1\n]}', "an indented document"),
])  # fmt: skip
def test_a_json_file_that_is_one_document_is_named(cluster, text, cause):
    save({"a.json": text})
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("0.json", "{}")
        archive.write("a.json")
    for name in ("a.json", "a.zip"):
        with pytest.raises(peermr.PeermrError, match=f"(?s)(?=.*a.json).*begins as {cause}"):
            cluster.read(name).collect(skip_bad_records=9)


def test_periods_and_intervals_of_pandas_are_kept(cluster):
    days = pd.date_range("2026-01-01", periods=3, tz="UTC", unit="us")
    columns = {
        "month": pd.PeriodIndex(["2026-01", None], freq="M"),
        "band": pd.interval_range(0, 2, closed="left"),
        "stay": pd.IntervalIndex.from_breaks(days),
    }
    pd.DataFrame(columns).to_parquet("a.parquet")
    rows = pd.DataFrame(columns).to_dict("records")
    rows[1]["month"] = None
    # Only this process has surely registered the types of pandas with pyarrow.
    assert cluster.read("a.parquet").collect() == rows
    assert cluster.read("a.parquet").collect(sequential=True) == rows


def test_a_parquet_interval_is_kept_or_refused(cluster):
    duckdb.sql("copy (select interval '2 days 3 s' a, interval 1 month b) to 'a.parquet'")
    assert cluster.read("a.parquet").select("a").collect() == [{"a": timedelta(2, 3)}]
    with pytest.raises(peermr.JobFailed, match="'b' has an interval of 1 months"):
        cluster.read("a.parquet").collect()
