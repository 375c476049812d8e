"""An output that is not whole is an error, wherever it is read."""

# ruff: noqa: F811

import os
import shutil
import warnings
from functools import partial
from pathlib import Path

import pytest

import peermr
from peermr.cli.output.printing import print_output
from peermr.client.outputs import as_input
from tests.support.running import COPY, counts, pairs_input, run, values_of
from tests.support.s3 import s3, s3_server  # noqa: F401

STORED = Path(__file__).parents[2] / "stored"
EMIT = peermr.Job(mapper=lambda _, number: peermr.emit(f"d={number % 2}", None, number))


def three_parts(output="out", format="text"):
    inputs = [pairs_input([(None, {"n": number})]) for number in range(3)]
    result = run(COPY, *inputs, output=output, output_format=format, maps=3)
    assert len(result.parts) == 3
    return result


def cut(path):
    os.truncate(path, os.path.getsize(path) - 1)


def alter(path):
    content = Path(path).read_bytes()
    Path(path).write_bytes(bytes([content[0] ^ 1]) + content[1:])


@pytest.mark.parametrize("format", ["text", "csv", "records", "parquet"])
@pytest.mark.parametrize("damage", [os.unlink, cut, alter])
def test_a_damaged_part_is_named_by_every_reader(format, damage):
    result = three_parts("all/out", format)
    damage(part := result.parts[1])
    inputs = (result, "all/out", "all", "all/out/part-*", "all/*/*", "**/part-0000[01]*", "a*")
    reads_as = "lines" if format == "text" else format
    readers = [
        *(partial(values_of, given, input_format=reads_as) for given in inputs),
        lambda: list(result),
        result.to_arrow,
        result.to_pandas,
        lambda: print_output("all/out", None),
    ]
    for read in readers:
        with pytest.raises(peermr.Refused, match=f"^{part} (is missing|has changed)"):
            read()


@pytest.mark.parametrize("damage", [os.unlink, cut])
def test_the_other_parts_can_still_be_named_and_all_read_as_ordinary_files(damage, capfd):
    first, second, third = three_parts().parts
    damage(second)
    assert values_of("out/part-0000[02]") == values_of(first, third) == ['{"n": 0}', '{"n": 2}']
    assert counts(run(COPY, first, third)) == ({"missing_parts": 1} if damage is os.unlink else {})
    print_output(third, None)
    assert capfd.readouterr().out == '{"n": 2}\n'
    os.unlink("out/_SUCCESS")
    assert len(values_of("out")) == (2 if damage is os.unlink else 3)


@pytest.mark.parametrize("given", ["days", "days/*", "days/*/part-*"])
def test_an_output_that_has_lost_its_only_part_is_missed_among_others(given):
    for day in ("days/1", "days/2", "days/_old"):
        run(COPY, pairs_input([(None, day)]), output=day, output_format="text")
    os.unlink("days/_old/part-00000")
    assert values_of(given) == ["days/1", "days/2"]
    os.unlink("days/2/part-00000")
    with pytest.raises(peermr.Refused, match="days/2/part-00000 is missing"):
        values_of(given)


def test_a_lost_folder_counts_only_for_the_inputs_that_stand_for_it():
    result = run(EMIT, range=4, output="out", output_format="text")
    shutil.rmtree("out/d=1")
    assert values_of("out/d=0") == values_of(result.folder("d=0")) == ["0", "2"]
    for given in ("out", "out/d=*", result.folder("d=1")):
        with pytest.raises(peermr.Refused, match="d=1/part-00000 is missing"):
            values_of(given)


def test_beyond_the_first_bytes_only_a_part_that_was_modified_is_read_for_its_checksum(monkeypatch):
    monkeypatch.setattr(as_input, "CHECKED_BYTES", 0)
    result = three_parts()
    finished_ns = os.stat("out/_SUCCESS").st_mtime_ns
    alter(part := result.parts[2])
    os.utime(part, ns=(0, finished_ns + 10**9))
    with pytest.raises(peermr.Refused, match="checksum"):
        values_of("out")
    os.utime(part, ns=(0, finished_ns))
    assert len(values_of("out")) == 3
    with pytest.raises(peermr.Refused, match="checksum"):
        list(result)


def test_an_output_on_s3_is_checked_too(s3):
    result = three_parts(f"{s3.url}/all/out")
    readers = [list, values_of, lambda _: values_of(f"{s3.url}/all")]
    s3.put("all/out/part-00001", b'{"n": 7}\n')
    for read in readers:
        with pytest.raises(peermr.Refused, match="part-00001 has changed"):
            read(result)
    s3.client.delete_object(Bucket=s3.bucket, Key="all/out/part-00001")
    for read in [*readers, lambda _: values_of(f"{s3.url}/all/out/part-*")]:
        with pytest.raises(peermr.Refused, match="part-00001 is missing"):
            read(result)


@pytest.mark.parametrize(
    ("sample", "format"), [("1/output", "records"), ("2/csv-of-version-1", "csv"), ("2/csv", "csv")]
)
def test_an_earlier_releases_output_is_checked_by_its_own_listing(sample, format):
    shutil.copytree(STORED / sample, "old")
    assert values_of("old", input_format=format)
    alter(next(Path("old").glob("part-*")))
    with pytest.raises(peermr.Refused, match="has changed"):
        values_of("old", input_format=format)


def test_an_old_result_never_gives_a_newer_jobs_records():
    old = three_parts()
    pairs = iter(old)
    next(pairs)
    inputs = [pairs_input([(None, {"n": number})]) for number in range(5, 8)]
    new = run(COPY, *inputs, output="out", output_format="text", maps=3, overwrite=True)
    for read in (list, values_of, os.fspath, peermr.Result.to_arrow, lambda r: r.folders):
        with pytest.raises(peermr.Refused, match=f"job {new.id} has replaced it"):
            read(old)
    with pytest.raises(peermr.Refused, match="has changed"):
        next(pairs)


def test_the_result_of_a_job_that_only_emits_says_what_to_feed_instead():
    result = run(EMIT, range=4, output="out", output_format="text")
    with pytest.raises(peermr.Refused, match=r"only folders; .* \.folder\('d=0'\)"):
        values_of(result)
    assert sorted(values_of(result.output)) == ["0", "1", "2", "3"]
    assert values_of(run(COPY, pairs_input([]))) == []


def test_reading_a_result_leaves_no_file_open():
    result = three_parts()
    with warnings.catch_warnings(record=True, action="always") as heard:
        assert len(list(result)) == 3
    assert heard == []
