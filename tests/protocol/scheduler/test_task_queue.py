from types import SimpleNamespace

from peermr_protocol.records.spec import ONE_SLOT
from peermr_protocol.scheduler.task_queue import Phase


def test_empty_tasks_do_not_hide_a_straggler():
    phase = Phase([0, 0, 4000, 4000], ONE_SLOT)
    *finished, straggler = phase.tasks
    for task, seconds in zip(finished, (0.01, 0.01, 1.0), strict=True):
        phase.note_duration(task, seconds)
    attempt = SimpleNamespace(range=None, since=0.0)
    assert not phase.is_late(straggler, attempt, now=3.0)
    assert phase.is_late(straggler, attempt, now=4.0)
