import os

from peermr.daemon.logs import capture, task_logs
from peermr.daemon.logs.capture import HEAD_BYTES, TAIL_BYTES, AttemptLog, LogFolder
from peermr.daemon.logs.task_logs import append_log, read_logs
from peermr_protocol.records.attempts import Attempt


def attempt(index=0, job="job"):
    return Attempt(f"a{index}", job, "map", index=index)


async def test_a_long_log_keeps_its_head_and_tail(tmp_path):
    folder = LogFolder(tmp_path, None)
    log = AttemptLog(folder, attempt())
    printed = "".join(f"line {n}\n" for n in range(100_000))
    for start in range(0, len(printed), 4096):
        log.add(printed[start : start + 4096].encode())
    log.close(failed=False)

    (piece,) = await folder.read("job", None, {})
    left_out = len(printed) - HEAD_BYTES - TAIL_BYTES
    assert piece.text.startswith(printed[:HEAD_BYTES])
    assert piece.text.endswith(f"[peermr: {left_out} bytes left out]\n{printed[-TAIL_BYTES:]}")
    assert len(piece.text) < HEAD_BYTES + TAIL_BYTES + 200
    assert log.last_lines().splitlines() == [f"line {n}" for n in range(99_990, 100_000)]


async def test_a_job_over_its_limit_keeps_only_what_failed_attempts_print(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "JOB_BYTES", 50_000)
    folder = LogFolder(tmp_path, None)
    for index in range(100):
        log = AttemptLog(folder, attempt(index))
        log.add(b"x" * 1000)
        log.close(failed=index == 99)
    tasks = [piece.task for piece in await folder.read("job", None, {})]
    assert tasks == [*(f"map-{n}" for n in range(10)), "map-99"]


async def test_a_cursor_follows_a_log_and_cuts_no_character(tmp_path):
    folder = LogFolder(tmp_path, None)
    log = AttemptLog(folder, attempt())
    log.add("né".encode()[:-1])
    (first,) = await folder.read("job", "map-0", {})
    assert await folder.read("job", None, {"a0": first.cursor}) == []
    log.add("né".encode()[-1:] + b"\xff\n")
    (second,) = await folder.read("job", None, {"a0": first.cursor})
    assert first.text + second.text == "né\ufffd\n"
    assert await folder.read("job", "map-1", {}) == []


async def test_nodes_that_share_a_folder_each_serve_their_own(tmp_path):
    folders = [LogFolder(tmp_path, f"node:{n}") for n in range(2)]
    for index, folder in enumerate(folders):
        AttemptLog(folder, attempt(index)).add(b"hello\n")
    for index, folder in enumerate(folders):
        assert [piece.task for piece in await folder.read("job", None, {})] == [f"map-{index}"]
    assert len(read_logs(tmp_path, "job", None, {})) == 2


async def test_a_log_that_cannot_be_written_is_only_reported(tmp_path, caplog):
    (tmp_path / "logs").write_text("a file where the folder belongs")
    folder = LogFolder(tmp_path / "logs", None)
    AttemptLog(folder, attempt()).add(b"hello\n")
    await folder.flush()
    assert "lost part of the log of task map-0" in caplog.text


def test_only_the_newest_jobs_keep_their_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(task_logs, "KEPT_JOBS", 3)
    (tmp_path / "job-notes").mkdir()
    (tmp_path / "job-notes" / "mine.log").write_text("not peermr's")
    os.utime(tmp_path / "job-notes", (0, 0))
    jobs = [f"{number:012x}" for number in range(1, 6)]
    for age, job in enumerate(jobs):
        append_log(tmp_path, Attempt("0123456789ab-1", job, "map"), "node", b"hello\n")
        os.utime(tmp_path / f"job-{job}", (age, age))
    assert sorted(os.listdir(tmp_path)) == [*(f"job-{job}" for job in jobs[2:]), "job-notes"]
