from peermr_protocol.records.spec import Note
from tests.job.workers import packed_file, run_on_workers
from tests.support.engine import write_job

JOB = """
    import os
    FILES = ["side.txt"]

    def mapper(key, line):
        yield open("side.txt").read(), os.path.exists("thumbs/a.png")
        if line == "tidy":
            open("scratch", "w").close()
            os.remove("scratch")
        else:
            os.makedirs("thumbs", exist_ok=True)
            open(f"thumbs/{line}.png", "w").close()
    """


def test_files_that_tasks_leave_are_named_and_no_other_worker_sees_them(tmp_path):
    write_job(tmp_path, "side", "jobs/side.txt")
    job, packed = packed_file(write_job(tmp_path, JOB, "jobs/job.py"))
    parts = run_on_workers(job, packed, ["a", "tidy", "b"], [([0, 1], None), ([2], None)])
    assert parts.notes == {"left_files": Note(2, ("thumbs/a.png", "thumbs/b.png"))}
    assert parts == [[("side", False)], [("side", True)], [("side", False)]]
