"""A dataset as the user built it: a graph of operations, which no later call changes."""

from collections.abc import Iterator
from dataclasses import dataclass

from peermr.client.inputs import ReadInput
from peermr.client.reporting.notebook import name_of_code
from peermr.client.reporting.python_caller import callers_line
from peermr.client.result import Result
from peermr.job.operations.origins import Operation, Origin
from peermr_protocol.records.spec import ONE_SLOT, Needs


class Concatenation(Operation, frozen=True, kw_only=True):
    """A `union`. It does not travel: its parents become inputs of one step."""


@dataclass(frozen=True, eq=False, repr=False)
class DatasetNode:
    """The items that an operation makes of those of its parents."""

    operation: Operation
    parents: tuple["DatasetNode", ...] = ()
    needs: Needs = ONE_SLOT  # of the operation's function
    broadcast: bool = False  # of a join
    files: tuple[ReadInput, ...] = ()  # of a source
    stored: Result | None = None  # of a source that `cache` made: the items, ready to read

    def then(self, operation: Operation, needs: Needs = ONE_SLOT) -> "DatasetNode":
        return DatasetNode(operation, (self,), needs)


def parents_first(last: DatasetNode) -> Iterator[DatasetNode]:
    """Each node once, left before right. A chain may be longer than recursion allows."""
    seen, path = {last}, [(last, iter(last.parents))]
    while path:
        parent = next((each for each in path[-1][1] if each not in seen), None)
        if parent is None:
            yield path.pop()[0]
        else:
            seen.add(parent)
            path.append((parent, iter(parent.parents)))


def called_here(method: str) -> Origin:
    """The line of the user's code that is calling this method."""
    line = callers_line()
    return Origin(method, name_of_code(line.filename), line.number)
