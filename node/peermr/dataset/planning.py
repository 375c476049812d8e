"""From a dataset's graph to the steps of one job.

An operation joins the tasks of the one before it. A new step begins only at a second shuffle,
for a dataset that is used twice or a function that needs other tasks, or after a long chain.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from peermr.client.inputs import ReadInput
from peermr.dataset.columns import named_columns, with_needed_columns
from peermr.dataset.graph import Concatenation, DatasetNode, parents_first
from peermr.errors import Refused
from peermr.job.operations.chain import (
    BroadcastJoin,
    ChainOperation,
    DropColumns,
    Filter,
    Map,
    Rename,
    Select,
    Take,
    is_declared_slow,
)
from peermr.job.operations.exchanges import (
    ExchangeOperation,
    Join,
    Repartition,
    Sort,
    functions_of_maps,
    goes_by_place,
)
from peermr.job.operations.origins import with_key
from peermr.job.operations.steps import DatasetInput, DatasetStep, ReadSource
from peermr_protocol.records.spec import MAX_STAGES, ONE_SLOT, Needs

MAX_STEPS = MAX_STAGES // 2 - 1  # each may need a sampling stage, and the job two more
MAX_CHAIN = 64  # operations: a task nests a few calls for each, within Python's recursion limit


class PlannedDataset(NamedTuple):
    steps: tuple[DatasetStep, ...]
    files: dict[str, tuple[ReadInput, ...]]  # by the name of their source


@dataclass
class _OpenInput:
    source: ReadSource | int
    # Until the step is closed, a broadcast join's `right` is the number of a step.
    chain: list[ChainOperation] = field(default_factory=list)
    side: int = 0


@dataclass
class _OpenStep:
    """A step that may take further operations."""

    inputs: list[_OpenInput]
    exchange: ExchangeOperation | None = None
    after: list[ChainOperation] = field(default_factory=list)
    map_needs: Needs | None = None  # None: it calls no function there, so far
    reduce_needs: Needs | None = None

    @property
    def only_reads(self) -> bool:
        """Whether it calls no function and has no shuffle, and so is cheap to run twice."""
        chain = (operation for each in self.inputs for operation in each.chain)
        return self.exchange is None and all(
            isinstance(operation, Select | DropColumns | Rename) for operation in chain
        )


def plan_steps(
    last: DatasetNode, *, may_read_twice: bool = True, incremental: bool = False
) -> PlannedDataset:
    """Raises Refused if there would be too many."""
    nodes = list(parents_first(last))
    uses = Counter(parent for node in nodes for parent in node.parents)
    planner, opened = _Planner(incremental), dict[DatasetNode, _OpenStep]()
    for node in nodes:
        parents = [_copy(opened[p]) if uses[p] > 1 else opened.pop(p) for p in node.parents]
        step = planner.add(node, parents)
        if uses[node] > 1 and not (may_read_twice and step.only_reads):
            step = planner.stored(step)
        opened[node] = step
    planner.close(opened[last])
    return PlannedDataset(with_needed_columns(planner.steps), planner.files)


def _copy(step: _OpenStep) -> _OpenStep:
    return _OpenStep([_OpenInput(each.source, [*each.chain]) for each in step.inputs])


class _Planner:
    def __init__(self, incremental: bool) -> None:
        self._incremental = incremental
        self.steps: list[DatasetStep] = []
        self.files: dict[str, tuple[ReadInput, ...]] = {}

    def add(self, node: DatasetNode, parents: list[_OpenStep]) -> _OpenStep:
        """The step that ends in the node's operation. It may be one of the `parents`."""
        operation = node.operation
        needs = node.needs if operation.functions() else None
        if isinstance(operation, ReadSource):
            name = f"input {len(self.files) + 1}"
            self.files[name] = node.files
            return _OpenStep([_OpenInput(replace(operation, name=name))])
        if isinstance(operation, Concatenation):
            return self._side_by_side(parents, None)
        if isinstance(operation, Join) and not callable(operation.left_key):
            operation = replace(operation, named=tuple(map(named_columns, node.parents)))
            for side in {"left": parents[1:], "outer": parents}.get(operation.how, ()):
                for chain in [side.after] if side.exchange else [e.chain for e in side.inputs]:
                    _show_columns(chain)
        if isinstance(operation, Join) and node.broadcast:
            left, right = parents
            if callable(operation.right_key):  # once for each item, and not in every worker
                keyed = Map(
                    origin=operation.origin, function=partial(with_key, operation.right_key)
                )
                right = self._in_maps(right, keyed, needs)
            in_maps = BroadcastJoin(
                origin=operation.origin, join=operation, right=self._number(right)
            )
            return self._in_maps(left, in_maps, needs)
        if isinstance(operation, ExchangeOperation):
            return self._shuffled(parents, operation, needs)
        assert isinstance(operation, ChainOperation)
        (step,) = parents
        if step.exchange is None or not _suits_reduces(step, operation, needs):
            return self._in_maps(step, operation, needs)
        step.after.append(operation)
        step.reduce_needs = needs or step.reduce_needs
        return step

    def _in_maps(
        self, step: _OpenStep, operation: ChainOperation, needs: Needs | None
    ) -> _OpenStep:
        is_full = any(len(each.chain) >= MAX_CHAIN for each in step.inputs)
        if step.exchange is not None or is_full or _differ(step.map_needs, needs):
            step = self.stored(step)
        for each in step.inputs:
            each.chain.append(operation)
        step.map_needs = needs or step.map_needs
        return step

    def _shuffled(
        self, parents: list[_OpenStep], exchange: ExchangeOperation, needs: Needs | None
    ) -> _OpenStep:
        if isinstance(exchange, Sort) and any(map(self._is_slow_to_sample, parents[0].inputs)):
            parents = [self.stored(parents[0])]  # or its sample would call them a second time
        elif self._incremental and goes_by_place(exchange) and not parents[0].only_reads:
            parents = [self.stored(parents[0])]  # since one new file has all those maps run again
        of_maps = ONE_SLOT if functions_of_maps(exchange) else None
        step = self._side_by_side(parents, of_maps, are_sides=True)
        step.exchange, step.reduce_needs = exchange, needs
        return step

    def _is_slow_to_sample(self, given: _OpenInput) -> bool:
        """True if functions are declared slow, or get whole files, which a sample may all hold."""
        files = () if isinstance(given.source, int) else self.files[given.source.name]
        are_whole = any(each.format in ("files", "binary") for each in files)
        return any(is_declared_slow(e) or (are_whole and e.functions()) for e in given.chain)

    def _side_by_side(
        self, parents: list[_OpenStep], needs: Needs | None, *, are_sides: bool = False
    ) -> _OpenStep:
        """One step with the inputs of all. Its maps have the same needs, whichever they read."""
        parents = [self.stored(each) if each.exchange else each for each in parents]
        if len({each.map_needs or ONE_SLOT for each in parents} | ({needs} - {None})) > 1:
            parents = [self.stored(p) if _differ(p.map_needs, ONE_SLOT) else p for p in parents]
        if are_sides and len(parents) == 2:  # so that a key's right items come before its left
            parents.reverse()
            for each in parents[0].inputs:
                each.side = 1
        first, *others = parents
        for other in others:
            first.inputs += other.inputs
            first.map_needs = first.map_needs or other.map_needs
        return first

    def stored(self, step: _OpenStep) -> _OpenStep:
        """A new step that reads this one's parts."""
        return _OpenStep([_OpenInput(self.close(step))])

    def _number(self, step: _OpenStep) -> int:
        """The number of a closed step whose parts hold this one's items."""
        match step:
            case _OpenStep([_OpenInput(int(number), [])], None):
                return number
        return self.close(step)

    def close(self, step: _OpenStep) -> int:
        if len(self.steps) == MAX_STEPS:
            raise Refused(
                f"the dataset would take more than {MAX_STEPS} steps; "
                "cache() it part of the way, and go on from what that returns"
            )
        rights: dict[int, int] = {}  # the number of the input, by that of its step
        joins: dict[int, int] = {}  # the number of each broadcast join, by its id

        def placed(operation: ChainOperation) -> ChainOperation:
            if not isinstance(operation, BroadcastJoin):
                return operation
            right = rights.setdefault(operation.right, len(step.inputs) + len(rights))
            number = joins.setdefault(id(operation), len(joins))
            return replace(operation, right=right, number=number)

        inputs = [
            DatasetInput(source=each.source, chain=tuple(map(placed, each.chain)), side=each.side)
            for each in step.inputs
        ]
        exchange = step.exchange
        self.steps.append(
            DatasetStep(
                inputs=(*inputs, *(DatasetInput(source=n, whole=True) for n in rights)),
                exchange=exchange,
                after=tuple(step.after),
                reducers=exchange.partitions if isinstance(exchange, Repartition) else None,
                map_needs=step.map_needs or ONE_SLOT,
                reduce_needs=step.reduce_needs or ONE_SLOT,
            )
        )
        return len(self.steps) - 1


def _show_columns(chain: list[ChainOperation]) -> None:
    """Mark the first of the filters that end a join's side. It may leave no row to name columns."""
    last = takewhile(
        lambda at: isinstance(chain[at], Filter | Take | Select | DropColumns | Rename),
        reversed(range(len(chain))),
    )
    if filters := [at for at in last if isinstance(chain[at], Filter)]:
        chain[filters[-1]] = replace(chain[filters[-1]], shows_columns=True)


def _differ(one: Needs | None, other: Needs | None) -> bool:
    return one is not None and other is not None and one != other


def _suits_reduces(step: _OpenStep, operation: ChainOperation, needs: Needs | None) -> bool:
    """Whether the step's reduces can run it. They may be few, so slow functions get new maps."""
    if len(step.after) >= MAX_CHAIN:
        return False
    if needs is None:
        return True
    if _differ(step.reduce_needs, needs):
        return False
    if isinstance(step.exchange, Repartition):  # the user has chosen the tasks, but for a `limit`
        return not any(isinstance(each, Take) for each in step.after)
    return needs == ONE_SLOT and not is_declared_slow(operation)
