import platform

from peermr_protocol.records.spec import Note
from tests.job.workers import packed_file, run_on_workers
from tests.support.engine import write_job


def install(folder, version):
    """As `pip install --target` does, under another name than the package's."""
    write_job(folder, f"N = {version}", "imaging/__init__.py")
    write_job(folder, "imaging/__init__.py,,\n", f"pillowcase-{version}.dist-info/RECORD")
    return folder


def test_a_distribution_stays_behind_and_its_differing_versions_are_noted(tmp_path):
    old, new = install(tmp_path / "old", "1.0"), install(tmp_path / "new", "2.0")
    text = "import imaging\ndef mapper(key, value): yield key, imaging.N"
    job, packed = packed_file(write_job(tmp_path, text, "jobs/job.py"), new)
    assert list(packed[0].files) == ["job.py"]
    assert run_on_workers(job, packed, ["a", "b"], [([0], new), ([1], new)]).notes == {}
    assert run_on_workers(job, packed, ["a", "b"], [([0], new), ([1], old)]).notes == {
        "differing_versions": Note(1, ("pillowcase: 1.0, 2.0",))
    }


def test_differing_pythons_are_noted(tmp_path, monkeypatch):
    job, packed = packed_file(write_job(tmp_path, "def mapper(key, value): ...", "jobs/job.py"))
    monkeypatch.setattr(platform, "python_version", iter(["3.12.1", "3.11.6"]).__next__)
    notes = run_on_workers(job, packed, ["a", "b"], [([0], None), ([1], None)]).notes
    assert notes["differing_versions"].examples == ("Python: 3.11.6, 3.12.1",)


def test_a_module_that_could_not_be_foreseen_is_compared_by_its_content(tmp_path):
    for folder in ("old", "new"):
        write_job(tmp_path, f"N = {folder!r}", f"{folder}/rules_en.py")
    text = "def mapper(key, language): yield key, __import__('rules_' + language).N"
    job, packed = packed_file(write_job(tmp_path, text, "jobs/job.py"))
    workers = [([0], tmp_path / "old"), ([1], tmp_path / "new")]
    [example] = (
        run_on_workers(job, packed, ["en", "en"], workers).notes["differing_versions"].examples
    )
    assert example.startswith("rules_en: checksum ")
