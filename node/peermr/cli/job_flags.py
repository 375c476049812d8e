"""The flags of `run` and `stream`: the job options, and those that only a command has."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, TypedDict, cast

import click
from msgspec import Struct

from peermr.cli.common import CLUSTER_VARIABLE
from peermr.client.option_kinds import Settings, Size, Switch, Variables, WholeNumber
from peermr.client.options import (
    ON_FILES,
    OPTIONS,
    PYTHON_ON_FILES,
    READING_OPTIONS,
    Engine,
    ForOneInput,
    Input,
    Option,
    RunOptions,
    is_negation,
    table_of,
)
from peermr.daemon.config import MAX_SLOTS
from peermr.errors import Refused
from peermr_protocol.records.spec import MAX_GPUS

_ON_NODES = ON_FILES - {"spark"}
_SWITCH_FOR_ONE = re.compile(".+=(yes|no|true|false|on|off|1|0)", re.IGNORECASE | re.DOTALL)
_EPILOG = (
    "With NAME=, a flag is for one input only. NAME is a name from --input, or a file's path: "
    "--encoding old.csv=cp1252"
)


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
    node_memory: Annotated[str, Option(
        "What each node of its own offers for TASK_MEMORY. Default: its share of the machine's.",
        "SIZE", Size("1M"), _ON_NODES - {"sequential", "stream"})]
    node_gpus: Annotated[int, Option(
        "The same for GPUS.", "N", WholeNumber(0, MAX_GPUS), _ON_NODES - {"sequential", "stream"})]
    detach: Annotated[bool, Option(
        "Print the job's id, and leave it to the cluster.", None, Switch(), _ON_NODES)]
    engine: Annotated[str, Option(
        "peermr (default), or spark to run the job on a Spark cluster.", "NAME",
        engines=PYTHON_ON_FILES)]
    master: Annotated[str, Option(
        "Spark's master. Default: from Spark's own configuration.", "URL",
        engines=PYTHON_ON_FILES)]
# fmt: on


COMMAND_OPTIONS = table_of(CommandOptions)


class Request(Struct, frozen=True):
    """What the flags of a command ask for. A flag that was not given is left out."""

    inputs: list[Input]
    options: RunOptions
    for_one: ForOneInput
    command: CommandOptions


def with_job_flags(engine: Engine) -> Callable[[click.Command], click.Command]:
    """Give a command its inputs, and a flag for each option that the engine honours."""

    def decorate(command: click.Command) -> click.Command:
        command.epilog = _EPILOG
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


class CommandWithReadingSwitches(click.Command):
    """Lets a switch such as --no-header stand alone, or be followed by NAME=yes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Give each reading switch a value: click would take any input after it for one."""
        switches = {o.flag for o in OPTIONS.values() if o.per_input and isinstance(o.kind, Switch)}
        end = args.index("--") if "--" in args else len(args)
        spelled = [
            f"{word}=yes" if word in switches and not _is_switch_for_one(after) else word
            for word, after in pairwise([*args[:end], ""])
        ]
        return super().parse_args(ctx, spelled + args[end:])


def read_flags(flags: Mapping[str, Any]) -> Request:
    named = _pairs(flags["named_inputs"], "--input", "NAME=PATH")
    inputs = [*map(Input, flags["inputs"]), *(Input(path, name) for name, path in named)]
    options = _given(flags, OPTIONS)
    if options.get("output") == "-":
        del options["output"]
    for_one: dict[str, dict[str, object]] = {}
    for name in READING_OPTIONS:
        for text in options.pop(name, ()):
            target, value = _read_for_input(text, OPTIONS[name])
            (options if target is None else for_one.setdefault(target, {}))[name] = value
    command = _given(flags, COMMAND_OPTIONS)
    return Request(inputs, cast(RunOptions, options), for_one, cast(CommandOptions, command))


def _is_switch_for_one(word: str) -> bool:
    return bool(_SWITCH_FOR_ONE.fullmatch(word)) and not os.path.exists(word)  # a folder day=1


def _flag(name: str, option: Option) -> click.Option:
    names = [*filter(None, [option.short_flag]), option.flag, name]
    if option.per_input:
        metavar = f"[NAME=]{option.metavar}" if option.metavar else "[NAME=yes]"
        return click.Option(names, multiple=True, metavar=metavar, help=option.help)
    if isinstance(option.kind, Switch):
        return click.Option(names, is_flag=True, help=option.help)
    return click.Option(
        names,
        type=option.kind.flag_type,
        multiple=isinstance(option.kind, Settings | Variables),
        metavar=option.metavar,
        help=option.help,
    )


def _given(flags: Mapping[str, Any], table: Mapping[str, Option]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, option in table.items():
        value = flags.get(name)
        if value is None or value is False or value == ():
            continue
        if isinstance(option.kind, Settings):
            value = dict(_pairs(value, option.flag, option.metavar))
        given[name] = False if is_negation(name, option) else value
    return given


def _read_for_input(text: str, option: Option) -> tuple[str | None, object]:
    """The input that `[NAME=]VALUE` is for, if it names one, and the value."""
    # A path may hold an equals sign, and a delimiter may be one.
    match = re.fullmatch("(.+)=(.+)", text, re.DOTALL)
    target, text = match.groups() if match else (None, text)
    try:
        value = click.types.convert_type(option.kind.flag_type)(text)
    except click.BadParameter as error:
        if isinstance(option.kind, Switch):
            raise Refused(f"for one input, write {option.flag} NAME=yes, not {text!r}") from None
        raise Refused(f"{option.flag}: {error.message}") from None
    option.kind.check(value, option.flag)
    return target, value


def _pairs(texts: Sequence[str], flag: str, shape: str | None) -> list[tuple[str, str]]:
    pairs = []
    for text in texts:
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise Refused(f"{flag} takes {shape}, not {text!r}")
        pairs.append((name, value))
    return pairs
