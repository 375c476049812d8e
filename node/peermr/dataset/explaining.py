"""A dataset's steps as text, for `explain` and for a notebook."""

import html
import os
from collections.abc import Iterator, Mapping, Sequence

from peermr.client.in_memory.spooling import Items
from peermr.client.options import Input
from peermr.dataset.graph import DatasetNode
from peermr.dataset.planning import plan_steps
from peermr.errors import Refused, printable
from peermr.job.operations.describing import describe
from peermr.job.operations.steps import DatasetInput, DatasetStep
from peermr.showing import show
from peermr_protocol.records.needs import show_needs
from peermr_protocol.records.spec import ONE_SLOT

_BRIEF_LINES = 40
_BRIEF_CHARACTERS = 300
_SHOWN_FILES = 3


def explain(node: DatasetNode, *, brief: bool = False) -> str:
    """The steps as text. With `brief`, it is cut short and never raises."""
    try:
        steps, files = plan_steps(node)
    except Refused as error:
        if brief:
            return str(error)
        raise
    lines = []
    for number, step in enumerate(steps, 1):
        lines.append(f"step {number}")
        lines += (f"  {word:9}{printable(text)}" for word, text in _lines_of(step, files))
    if brief:
        lines[_BRIEF_LINES:] = ["..."] * (len(lines) > _BRIEF_LINES)
        lines = [
            line[:_BRIEF_CHARACTERS] + "..." * (len(line) > _BRIEF_CHARACTERS) for line in lines
        ]
    return "\n".join(lines)


def explain_as_html(node: DatasetNode, title: str) -> str:
    # A notebook would typeset what stands between two dollar signs, but not inside <pre>.
    text = html.escape(explain(node, brief=True))
    return f"<div><strong>{title}</strong><pre>{text}</pre></div>"


def _lines_of(step: DatasetStep, files: Mapping[str, Sequence[Input]]) -> Iterator[tuple[str, str]]:
    has_sides = any(each.side for each in step.inputs)
    for each in step.inputs:
        word = "whole" if each.whole else ("left", "right")[each.side] if has_sides else "read"
        yield word, " -> ".join([_source_of(each, files), *map(describe, each.chain)])
    if step.map_needs != ONE_SLOT:
        yield "needs", show_needs(step.map_needs)
    if step.exchange is not None:
        yield "shuffle", describe(step.exchange)
    if step.after:
        yield "then", " -> ".join(map(describe, step.after))
    if step.reduce_needs != ONE_SLOT:
        yield "needs", show_needs(step.reduce_needs)


def _source_of(given: DatasetInput, files: Mapping[str, Sequence[Input]]) -> str:
    if isinstance(given.source, int):
        return f"step {given.source + 1}"
    inputs, method = files[given.source.name], given.source.origin.method
    names = [] if method == "cache" else [_name_of(each) for each in inputs[:_SHOWN_FILES]]
    if len(inputs) > _SHOWN_FILES:
        names.append(f"and {len(inputs) - _SHOWN_FILES:,} more")
    columns = "" if given.columns is None else f" [{', '.join(given.columns) or 'no columns'}]"
    return f"{method}({', '.join(names)}){columns}"


def _name_of(given: Input) -> str:
    if isinstance(given.path, Items):
        return f"{len(given.path):,} item{'s' * (len(given.path) != 1)}"
    return show(getattr(given.path, "output", None) or os.fspath(given.path))
