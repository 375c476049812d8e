import io
import zipfile
from pathlib import Path

import pytest

import peermr
from tests.support.command import peermr as command
from tests.support.command import write
from tests.support.running import COPY, pairs_input, run

pytestmark = pytest.mark.usefixtures("folder")

PAIRS = [("a", b"1"), ("b", b"2")]


def zip_writer(file, pairs):
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in pairs:
            archive.writestr(zipfile.ZipInfo(name), data)


def written_by(writer, **settings):
    return run(peermr.Job(writer=writer, **settings), pairs_input(PAIRS), output_format=None)


def test_a_writer_gets_each_part_as_a_real_file():
    result = written_by(zip_writer, output_suffix=".zip")
    [part] = result.parts
    assert list(run(COPY, result, input_format="binary")) == [(f"{part}/{k}", v) for k, v in PAIRS]
    assert (Path(part).name, result.status.output_records) == ("part-00000.zip", 2)
    with pytest.raises(peermr.Refused, match="own writer"):
        list(result)


def test_a_writer_may_close_its_file_and_be_compressed():
    def writer(file, pairs):
        with io.TextIOWrapper(file) as text:
            text.writelines(f"<{key}/>" for key, _ in pairs)

    result = written_by(writer, output_suffix="xml", output_compression="gz")
    assert result.parts[0].endswith("part-00000.xml.gz")
    assert list(run(COPY, result)) == [(0, "<a/><b/>")]


def test_a_writer_that_fails_or_drops_pairs_fails_the_job():
    with pytest.raises(peermr.JobFailed, match="ZeroDivisionError"):
        written_by(lambda file, pairs: 1 / 0)
    with pytest.raises(peermr.JobFailed, match="before it had taken all"):
        written_by(lambda file, pairs: next(pairs))


@pytest.mark.parametrize("suffix", ["/../x", ".a b", "."])
def test_a_suffix_is_only_an_ending(suffix):
    with pytest.raises(peermr.Refused, match="OUTPUT_SUFFIX"):
        written_by(zip_writer, output_suffix=suffix)


def test_a_job_files_writer_on_a_cluster():
    job = """
    OUTPUT_SUFFIX = ".txt"

    def writer(file, pairs):
        file.write(" ".join(line for _, line in pairs).encode() + b".\\n")
    """
    command("run", write("job.py", job), write("in", "a\nb\n"), "-o", "out")
    assert Path("out/part-00000.txt").read_text() == command("cat", "out").stdout == "a b.\n"


def test_a_job_files_writer_may_have_other_parameters_and_a_variable_of_its_name():
    job = """
    import csv, io

    def writer(out, rows):
        with io.TextIOWrapper(out) as text:
            writer = csv.writer(text, delimiter=":")
            writer.writerows(rows)
    """
    [part] = run(write("job.py", job), write("in", "a\nb\n"), output_format=None).parts
    assert Path(part).read_text() == "0:a\n2:b\n"


def test_the_writer_of_the_csv_module_is_not_the_jobs():
    job = write("job.py", "from csv import writer\ndef mapper(k, v):\n    yield k, v\n")
    assert list(run(job, write("in", "a\n"), output_format=None)) == [("0", "a")]
