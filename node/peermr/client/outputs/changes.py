"""What a run's work was made from, and in which ways another run differs from that."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from peermr.client.reporting.terminal import counted
from peermr.errors import shorten
from peermr.storage.output.kept import Label
from peermr_protocol import wire
from peermr_protocol.records.spec import NOTE_EXAMPLES, Record

_VERSION = 1
_NAME_CHARACTERS = 200

# A file's label, its content's id and stamp, and a hash of the way in which it is read.
FileFacts = tuple[str, str, str, str]


class Facts(Record, frozen=True):
    """What a run was made from: a hash of each thing, under the words that name it to users."""

    settings: dict[str, str]
    code: dict[str, str]
    files: list[FileFacts]
    side_files: list[FileFacts]  # those that were too large to embed
    tasks: dict[str, str]  # what follows from the others, unless an option has changed

    def packed(self) -> bytes:
        return wire.pack(self, _VERSION)


def facts_of(labels: Sequence[Label]) -> list[Facts]:
    found: list[Facts] = []
    for label in labels:
        with suppress(wire.PeerError):
            found.append(wire.unpack(label.facts, Facts, _VERSION))
    return found


def describe_changes(now: Facts, earlier: Sequence[Facts], *, with_code: bool) -> tuple[str, ...]:
    """A few words for each difference from the earlier run that is most like this one."""
    changes = min((_changes(now, each, with_code) for each in earlier), key=len, default=[])
    if len(changes) > NOTE_EXAMPLES:
        changes[NOTE_EXAMPLES - 1 :] = [f"and {len(changes) - NOTE_EXAMPLES + 1:,} more changes"]
    return tuple(changes)


def _changes(now: Facts, then: Facts, with_code: bool) -> list[str]:
    names = _differing(now.settings, then.settings)
    if with_code:
        code = _differing(now.code, then.code)
        # The hash of all that is pickled comes first, and says less than any function's.
        is_named = any(name.startswith(("the function ", "a lambda")) for name in code)
        names += code[1:] if is_named and code[0] == next(iter(now.code)) else code
    changes = [*_of_files(now.files, then.files), *(f"{name} changed" for name in names)]
    return changes or [f"{name} changed" for name in _differing(now.tasks, then.tasks)]


def _differing(now: Mapping[str, str], then: Mapping[str, str]) -> list[str]:
    names = {**now, **then}
    return [shorten(name, _NAME_CHARACTERS) for name in names if now.get(name) != then.get(name)]


def _of_files(now: Sequence[FileFacts], then: Sequence[FileFacts]) -> Iterator[str]:
    labels, old_labels = (Counter(file[0] for file in files) for files in (now, then))
    contents, readings = ({(file[0], file[n]) for file in then} for n in (1, 3))
    stayed = [file for file in now if file[0] in old_labels]
    changed = {file[0]: None for file in stayed if (file[0], file[1]) not in contents}
    read_anew = [f[0] for f in stayed if f[0] not in changed and (f[0], f[3]) not in readings]
    for noun, ending, paths in (
        ("new file", "", list(labels - old_labels)),
        ("changed file", "", list(changed)),
        ("removed file", "", list(old_labels - labels)),
        ("file", " read in another way", read_anew),
    ):
        if paths:
            example = paths[0][-_NAME_CHARACTERS:] + ", ..." * (len(paths) > 1)
            yield f"{counted(len(paths), noun)}{ending} ({example})"
