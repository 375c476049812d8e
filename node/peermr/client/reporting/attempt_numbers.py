"""Numbers that tell a task's attempts apart, wherever several are listed."""


class AttemptNumbers:
    """A new coordinator knows nothing of the attempts that failed or were lost before its time,
    and gives their numbers out again. Here the later attempt gets the next free one.
    """

    def __init__(self) -> None:
        self._by_task: dict[str, dict[str, int]] = {}

    def of(self, task: str, attempt_id: str, number: int) -> int:
        """Ask for the oldest attempts first. Each keeps the number that it gets."""
        given = self._by_task.setdefault(task, {})
        if attempt_id not in given:
            while number in given.values():
                number += 1
            given[attempt_id] = number
        return given[attempt_id]

    def forget(self, task: str) -> None:
        self._by_task.pop(task, None)
