from peermr.client.reporting.attempt_numbers import AttemptNumbers
from peermr.dashboard.views import SHOWN_LOG_CHARACTERS, SHOWN_LOGS, describe_logs
from peermr.net.routes import LogPiece


def logs_of(indexes, text):
    pieces = [("node", LogPiece(f"a{n}", f"map-{n}", 0, text, len(text))) for n in indexes]
    return describe_logs(pieces, AttemptNumbers())


def test_the_first_logs_are_shown_in_task_order():
    view = logs_of(reversed(range(SHOWN_LOGS + 1)), "x")
    assert [log["task"] for log in view["logs"]] == [f"map-{n}" for n in range(SHOWN_LOGS)]
    assert view["cut"]


def test_long_logs_are_cut_and_say_so():
    half = "x" * (SHOWN_LOG_CHARACTERS // 2)
    assert not logs_of(range(2), half)["cut"]
    view = logs_of(range(2), half + "x")
    assert sum(len(log["text"]) for log in view["logs"]) == SHOWN_LOG_CHARACTERS
    assert view["cut"]


def test_a_log_loses_what_was_meant_for_a_terminal():
    (log,) = logs_of([0], "\x1b[1;31mred\x1b[0m\a\r\n10%\r20%\tdone\n")["logs"]
    assert log["text"] == "red\n10%\n20%\tdone\n"
