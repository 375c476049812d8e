"""The words for what a job left out or altered on purpose, and for how to have it otherwise.

Each kind that is passed to `peermr.notes.note` has an entry in `WORDINGS`, from which the command's
lines and Python's warnings follow. Write flags there: Python callers are shown keywords.
"""

from collections.abc import Callable
from typing import NamedTuple

from peermr.client.reporting.terminal import counted
from peermr.errors import one_line
from peermr_protocol.records.spec import Notes


class Wording(NamedTuple):
    noun: str
    sentence: str  # {} stands for the count with its noun
    advice: str = ""
    at_start: bool = False  # if it was noted while planning, it is said before the job runs too


class Remark(NamedTuple):
    """One thing that is said about a job. `quoted` and `examples` may hold users' own text."""

    sentence: str
    examples: tuple[str, ...] = ()
    advice: str = ""
    quoted: str = ""  # follows the sentence, after a colon
    rest: str = ""  # where to find the examples that are not shown
    label: str = ""  # in the summary, the remarks that have one make a table
    stands_out: bool = True  # False for what is said of any job, which Python does not warn of

    def lines(self, reword: Callable[[str], str] = str) -> list[str]:
        """`reword` is given peermr's own words, and none of the user's."""
        first = ": ".join(filter(None, [self.label, reword(self.sentence), self.quoted]))
        endings = filter(None, [self.rest, self.advice and f"({self.advice})"])
        below = [*self.examples, *map(reword, endings)]
        return [one_line(first), *(f"  {one_line(line)}" for line in below)]


WORDINGS = {
    "reused_maps": Wording("map", "resumed: reused {}"),
    "reused_reduces": Wording("reduce", "resumed: reused {}"),
    "reused_with_older_code": Wording(
        "reused task",
        "the code has changed since {} ran, or a variable of --env has",
        "if the change concerns them, delete the output and run it again without --resume",
    ),
    "incremental": Wording("", "what is new to this incremental run", at_start=True),
    "kept_work_differs": Wording(
        "",
        "the kept work differs from this job",
        "what does not fit is done again, and is left alone until a job succeeds",
        at_start=True,
    ),
    "nothing_reused": Wording("", "--resume reused nothing"),
    "hidden_files": Wording(
        "hidden file",
        "left out {}, with a name that starts with _ or .",
        "to read such a file or folder, name it as an input",
    ),
    "missing_parts": Wording(
        "part",
        "an earlier output has lost {}, beside those that were named as inputs",
        "unless you meant to read only the rest, run its job again",
        at_start=True,
    ),
    "staging_left": Wording(
        "staging folder",
        "could not delete {}, which holds a second copy of the output",
        "the output is whole; delete that folder as a user who may",
    ),
    "hidden_members": Wording(
        "hidden file",
        "left out {} in archives, with a name that starts with _ or .",
        "to read such a file, unpack it and name it as an input",
    ),
    "special_members": Wording(
        "member",
        "left out {} of archives, for being a link or a device",
        "to follow links, unpack the archive and read the folder",
    ),
    "unprinted_files": Wording(
        "file",
        "did not keep {} from peermr.emit or output_dir",
        "only the job's own pairs are printed; give -o to keep these too",
    ),
    "one_map": Wording(
        "step",
        "only one map runs in {}, because its mapper remembers earlier records",
        "-m 64 cuts the input anyway, and each map then starts with no memory; if that variable "
        "is a cache, use functools.cache or peermr.per_worker",
        at_start=True,
    ),
    "slow_loads": Wording(
        "task",
        "loading the job afresh took a large share of {}",
        "a step that has a final hook, or that remembers, loads it for each task; load what is "
        "heavy in a peermr.per_worker function",
    ),
    "read_as_lines": Wording(
        "file",
        "read {} as lines of text, though named as CSV or JSONL",
        "for rows, pass --input-format csv or jsonl; --input-format lines keeps the lines and ends "
        "this note",
        at_start=True,
    ),
    "folder_columns_left_out": Wording(
        "column",
        "left out {} of key=value folders that are named in the inputs",
        "only folders below an input add columns: name the folder above them, or put the glob in "
        "quotes",
        at_start=True,
    ),
    "no_files_chosen": Wording(
        "input",
        "`where` chose no file of {}",
        "it gets ints for a folder whose values are all plain whole numbers, and else strings",
        at_start=True,
    ),
    "empty_files": Wording("empty file", "left out {}"),
    "limit": Wording(
        "record", "read at most {} of each input", "without --limit, all of it is read"
    ),
    "empty_rows": Wording("empty row", "left out {}"),
    "repeated_headers": Wording(
        "row",
        "left out {} for repeating the header",
        "with --no-header, every row is data",
    ),
    "left_files": Wording(
        "file",
        "did not keep {} that tasks wrote in their temporary folder",
        "to keep such a file, write it in peermr.task().output_dir",
    ),
    "differing_versions": Wording(
        "package",
        "the nodes ran different versions of {}, so the result may depend on which ran what",
        "install the same versions on every node",
    ),
    "unlike_keys": Wording(
        "",
        "a join's keys are of different kinds on its two sides, and such keys never match",
        "convert one side; for a CSV file, read it with types=",
    ),
    "sides_without_columns": Wording(
        "",
        "a join's side has no rows to show its columns, so unmatched rows lack them",
        "end that side with select(), which names them",
    ),
    "guarded_cells": Wording(
        "cell",
        "put a ' before {} that a spreadsheet would take for a formula",
        "peermr takes it off when it reads this output; --raw-csv writes such cells as they are",
    ),
    "escaped_strings": Wording(
        "string",
        "wrote {} in JSON's quotes, for holding a line break or a tab",
        "--output-format csv or jsonl keeps such strings apart from the others",
    ),
}


def remarks_on(notes: Notes) -> list[Remark]:
    remarks = []
    for kind, note in sorted(notes.items()):
        # A newer node may count a kind that this client does not know.
        wording = WORDINGS.get(kind, Wording("time", f"{kind}: {{}}"))
        sentence = wording.sentence.replace("{}", counted(note.count, wording.noun))
        if "incremental" in notes:
            sentence = sentence.removeprefix("resumed: ")
        if kind == "kept_work_differs" and "nothing_reused" in notes:  # which says the same
            continue
        remarks.append(Remark(sentence, note.examples, wording.advice))
    return remarks


def remarks_at_start(notes: Notes) -> list[Remark]:
    early = (kind for kind in notes if kind in WORDINGS and WORDINGS[kind].at_start)
    return remarks_on({kind: notes[kind] for kind in early})
