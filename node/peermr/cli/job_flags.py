"""The flags of `run` and `stream`: the job options, and those that only a command has."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypedDict, cast

import click

from peermr.cli.common import CLUSTER_VARIABLE
from peermr.client.option_kinds import Pairs, Switch, WholeNumber
from peermr.client.options import (
    ON_FILES,
    OPTIONS,
    Engine,
    Input,
    Option,
    RunOptions,
    is_negation,
    table_of,
)
from peermr.daemon.config import MAX_SLOTS
from peermr.errors import Refused

_ON_NODES = ON_FILES - {"spark"}


# fmt: off
class CommandOptions(TypedDict, total=False):
    """Where the job runs and what is printed, which a program says in other ways."""

    json: Annotated[bool, Option(
        "Print the job as JSON; with no -o, its result is a field.", kind=Switch())]
    cluster: Annotated[str, Option(
        f"Any live node. Default: ${CLUSTER_VARIABLE}, else the cluster of `cluster up`, else one "
        "of its own.", "ADDR,...", engines=_ON_NODES)]
    nodes: Annotated[int, Option(
        "On N nodes of its own, which share this machine's cores.", "N", WholeNumber(1), _ON_NODES)]
    slots: Annotated[int, Option(
        "Tasks at once, on nodes of its own. Default: one for each core.", "N",
        WholeNumber(1, MAX_SLOTS), _ON_NODES - {"sequential"})]
    detach: Annotated[bool, Option(
        "Print the job's id, and leave it to the cluster.", None, Switch(), _ON_NODES)]
    engine: Annotated[str, Option(
        "peermr (default), or spark to run the job on a Spark cluster.", "NAME",
        engines=ON_FILES - {"stream"})]
    master: Annotated[str, Option(
        "Spark's master. Default: from Spark's own configuration.", "URL",
        engines=ON_FILES - {"stream"})]
# fmt: on


COMMAND_OPTIONS = table_of(CommandOptions)


def with_job_flags(engine: Engine) -> Callable[[click.Command], click.Command]:
    """Give a command its inputs, and a flag for each option that the engine honours."""

    def decorate(command: click.Command) -> click.Command:
        command.params += [
            click.Argument(["inputs"], metavar="[INPUT]...", nargs=-1),
            click.Option(
                ["--input", "named_inputs"],
                metavar="NAME=PATH",
                multiple=True,
                help="An input with a name, for joins. Repeatable.",
            ),
            *(
                _flag(name, option)
                for name, option in (OPTIONS | COMMAND_OPTIONS).items()
                if engine in option.engines
            ),
        ]
        return command

    return decorate


def read_flags(flags: Mapping[str, Any]) -> tuple[list[Input], RunOptions, CommandOptions]:
    """Sort what click found. A flag that was not given is left out."""
    named = _pairs(flags["named_inputs"], "--input", "NAME=PATH")
    inputs = [*map(Input, flags["inputs"]), *(Input(path, name) for name, path in named)]
    options = cast(RunOptions, _given(flags, OPTIONS))
    if options.get("output") == "-":
        del options["output"]
    return inputs, options, cast(CommandOptions, _given(flags, COMMAND_OPTIONS))


def _flag(name: str, option: Option) -> click.Option:
    names = [*filter(None, [option.short_flag]), option.flag, name]
    if isinstance(option.kind, Switch):
        return click.Option(names, is_flag=True, help=option.help)
    return click.Option(
        names,
        type=option.kind.flag_type,
        multiple=isinstance(option.kind, Pairs),
        metavar=option.metavar,
        help=option.help,
    )


def _given(flags: Mapping[str, Any], table: Mapping[str, Option]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, option in table.items():
        value = flags.get(name)
        if value is None or value is False or value == ():
            continue
        if isinstance(option.kind, Pairs):
            value = dict(_pairs(value, option.flag, option.metavar))
        given[name] = False if is_negation(name, option) else value
    return given


def _pairs(texts: Sequence[str], flag: str, shape: str | None) -> list[tuple[str, str]]:
    pairs = []
    for text in texts:
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise Refused(f"{flag} takes {shape}, not {text!r}")
        pairs.append((name, value))
    return pairs
