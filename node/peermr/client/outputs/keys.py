"""The keys of a job's stages and splits, from which those of its tasks follow.

A stage's key for its maps leaves out the files that it reads, and its key for its parts has them
all. The code is in the keys of an incremental run. Whoever resumes a job vouches for its code, but
the work of two partitioners, two orders of values or two writers is never right together. So there
the code is part of those keys too.
"""

import hashlib
import hmac
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from msgspec.structs import asdict, replace

from peermr.client.outputs.changes import Facts, FileFacts, describe_changes, facts_of
from peermr.client.outputs.contents import Content, contents_of, installed_packages, with_proof
from peermr.errors import Refused
from peermr.interpreter import installation
from peermr.job.environment import Environment, thread_counts
from peermr.job.travel.finder import ELSEWHERE, SETTINGS_NOTE
from peermr.job.travel.packing import files_left_behind
from peermr.net.token import TOKEN_VARIABLE, load_token
from peermr.plan.plans import Plan, StepPlan
from peermr.storage.files import unique_name
from peermr.storage.input.sources import pin
from peermr.storage.output.kept import Index, Label
from peermr.version import VERSION
from peermr_protocol import wire
from peermr_protocol.records.outcomes import is_users_step
from peermr_protocol.records.resuming import NOTHING_REUSED
from peermr_protocol.records.spec import (
    ONE_SLOT,
    JobSpec,
    Keeping,
    KeepingMode,
    Note,
    Notes,
    Source,
    StageKeys,
)

_KEY_VERSION = 3
# A field of a spec that is named nowhere here, a future one too, is in every key.
_OF_THE_OUTPUT = {
    "output_format": "the output's format",
    "output_compression": "the output's compression",
    "raw_csv": "the guarding of CSV cells",
    "max_part_bytes": "the size of parts",
    "input_types": "the first typed file's columns",
    "partition_by": "partition_by",
}
_KEYED_APART = ("code", "sources", "splits", "stages", "read", "params", "pickled_params")
_IN_NO_KEY = (
    *("id", "name", "submitted_at", "claim", "claim_visible", "notes", "client", "keeping"),
    *("memory_bytes", "skip_bad_records", "task_timeout_seconds", "max_parallel", "backups"),
    *("sealed_env", "profile", "freshness", "seeds", "shared", "bulk", "shown_params"),
)
_OTHER_SEEDS = "the random numbers that tasks drew; seed the script's generators to keep them"
_PROGRAM_SUFFIXES = (".py", ".so", ".sh", ".awk", ".sed", ".pl", ".rb", ".js", ".R")
_PLACE_VARIABLES = rb"mapreduce_(task_partition|task_id|job_maps|job_reduces)"  # of a stream job


class Fingerprints(NamedTuple):
    """Hashes that only the live objects can give. See fingerprints.py."""

    params: Mapping[str, str] = {}  # of those that are pickled
    functions: Mapping[str, str] = {}  # of an incremental run's `Job`


@dataclass(frozen=True)
class Keys:
    """Makes a job's keys, once it has its claim. `earlier` are the kept runs', newest first."""

    draft: JobSpec  # as it was planned, with nothing sealed or uploaded
    plan: Plan
    environment: Environment = field(repr=False)
    mode: KeepingMode
    fingerprints: Fingerprints = field(default_factory=Fingerprints)
    installations: frozenset[str] = frozenset()  # of the nodes

    @property
    def _is_incremental(self) -> bool:
        return self.mode == "incremental"

    def with_same_seeds(self, index: Index) -> Index:
        """The index without the work that has used a generator which now has another seed."""
        seeds = self.draft.seeds.items()
        work = (r for r in index.work if (r.map_tally.seeds | r.tally.seeds).items() <= seeds)
        return replace(index, work=tuple(work)) if self._is_incremental else index

    def keyed(
        self, spec: JobSpec, earlier: Sequence[Label], *, has_other_seeds: bool = False
    ) -> tuple[JobSpec, Label]:
        """The spec with its keys, and with a note of how it differs from the earlier runs."""
        draft, known = self.draft, facts_of(earlier)
        first_side_file = len(draft.sources) - len(draft.code.large_files)
        left = files_left_behind(draft.code) if self._is_incremental else {}
        sources = [*draft.sources, *(pin(str(path)) for path in left.values())]
        stamped = (Content(f[1], f[2]) for each in known for f in (*each.files, *each.side_files))
        contents = contents_of(sources, self.mode, stamped)
        files = self._describe(sources, contents)
        by_name = {name: contents[at].id for name, at in draft.code.large_files.items()}
        by_name |= {name: contents[at].id for at, name in enumerate(left, len(draft.sources))}
        settings, code = self._hashes(by_name)
        code_key = _hash(sorted(code.items()))
        output = self._of_the_output(code_key)
        repeats = _repeats(draft.sources[:first_side_file])
        named = [(file[0], file[1], file[3], repeats.get(n)) for n, file in enumerate(files)]
        splits = tuple(_hash([(named[s.source], s.start, s.end) for s in e]) for e in draft.splits)
        output_key = _hash(output)
        stages = self._stage_keys(_hash(sorted(settings.items())), code_key, output_key, splits)
        keeping = Keeping(self.mode, tuple(stages), splits, output=output_key, repeats=repeats)
        facts = Facts(
            settings | output | self._of_the_steps(code_key),
            code,
            files[:first_side_file],
            files[first_side_file:],
            self._of_the_tasks(splits),
        )
        if self.mode != "unasked":
            proven = dict(zip(sources, map(with_proof, sources, contents), strict=True))
            spec = replace(spec, sources=tuple(proven.get(each, each) for each in spec.sources))
        notes = spec.notes | self._explain(facts, known, has_other_seeds)
        return replace(spec, keeping=keeping, notes=notes), Label(code_key, facts.packed())

    def _explain(self, facts: Facts, earlier: Sequence[Facts], has_other_seeds: bool) -> Notes:
        if self.mode == "unasked":
            return {}
        changes = describe_changes(facts, earlier, with_code=self._is_incremental)
        reasons = changes if earlier else ("no work was kept for this output",)
        if self._is_incremental:
            reasons = (_OTHER_SEEDS,) * has_other_seeds + reasons or ("nothing has changed",)
            return {"incremental": Note(1, reasons)}
        # Only the job's end shows whether resuming was in vain, so this has the reason ready.
        reasons = reasons or ("the tasks that had finished left no work to reuse",)
        differs = {"kept_work_differs": Note(1, changes)} if changes else {}
        return differs | {NOTHING_REUSED: Note(1, reasons)}

    def _describe(self, sources: Sequence[Source], contents: Sequence[Content]) -> list[FileFacts]:
        @cache
        def of_reading(source: Source) -> str:
            return _hash(replace(source, read=source.read or self.draft.read))[:12]

        return [
            (source.label, *content, of_reading(replace(source, path="", size=0, version="")))
            for source, content in zip(sources, contents, strict=True)
        ]

    def _hashes(self, large_files: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """The hashes of the settings, which are in every key, and those of the code."""
        draft, given = self.draft, self.draft.code
        left_out = {*_OF_THE_OUTPUT, *_KEYED_APART, *_IN_NO_KEY}
        settings = {name: _hash(v) for name, v in asdict(draft).items() if name not in left_out}
        params = {**draft.pickled_params, **self.fingerprints.params}
        settings |= {f"the param {name}": _hash(1, value) for name, value in params.items()}
        settings |= {f"the param {name}": _hash(value) for name, value in draft.params.items()}
        settings["the list of packages"] = _hash(given.packages)
        settings["peermr's version"] = VERSION
        settings["whether the run is incremental"] = str(self._is_incremental)
        code = dict(self.fingerprints.functions)
        files: dict[str, bytes | str] = {**given.files, **large_files}
        if given.kind != "file":
            entry = _hash(given.digest or files[given.entry])
            code = code or {"the commands" if given.kind == "stream" else "the functions": entry}
            del files[given.entry]
        for name, content in files.items():
            is_setting = name.endswith(SETTINGS_NOTE)
            is_program = name == given.entry or _is_program(name, given.files.get(name, b""))
            hashes = code if is_program or is_setting else settings
            words = "a setting of a module" if is_setting else name.replace(f"{ELSEWHERE}/", "")
            words, seen = _keyed(words, content) if name in given.sealed else (words, content)
            hashes[words] = _hash(seen, hashes.get(words))  # two may have the same words
        threads = thread_counts(self.environment)
        variables = (self.environment | threads).items() - {(name, "1") for name in threads}
        if variables:  # but the defaults, which a sequential run has set by now
            words, seen = _keyed("a variable of the environment", sorted(variables))
            code[words] = seen
        if self._is_incremental:
            code |= {f"the package {name}": v for name, v in installed_packages().items()}
            code["Python's version"] = sys.version
            if others := self.installations - {"", installation()}:
                code["a node's Python or one of its packages"] = _hash(sorted(others))
            code["a class of the input's items"] = _hash(given.input_classes)
            code["the current folder"] = _hash(given.folder and given.folder.path)
            code["which file is the job"] = given.entry
        return settings, code

    def _of_the_output(self, code_key: str) -> dict[str, str]:
        draft, plan = self.draft, self.plan
        hashes = {words: _hash(getattr(draft, name)) for name, words in _OF_THE_OUTPUT.items()}
        hashes["the output's format"] += draft.claim.part_suffix
        hashes["OUTPUT_SCHEMA"] = _hash(ascii(plan.output_schema))
        if plan.has_writer and not self._is_incremental:
            hashes["the code of a job with a writer"] = code_key
        return hashes

    def _of_the_steps(self, code_key: str) -> dict[str, str]:
        if self._is_incremental:  # the code says it all
            return {}
        is_dataset = any(step.signature for step in self.plan.steps)
        words = "an operation of step {}" if is_dataset else "what partitions or orders step {}"
        steps = enumerate(self.plan.steps, 1)
        return {words.format(number): _of_step(step, code_key) for number, step in steps}

    def _of_the_tasks(self, splits: Sequence[str]) -> dict[str, str]:
        stages = list(filter(is_users_step, self.draft.stages))
        combines = self._is_incremental and any(s.has_combiner for s in self.plan.steps)
        return {
            "the number or order of the maps": _hash(splits, stages[0].maps),
            "the number of reducers": _hash([stage.users_reducers for stage in stages]),
            "the memory of a combiner": _hash(combines and self.draft.memory_bytes),
        }

    def _stage_keys(
        self, settings_key: str, code_key: str, output_key: str, splits: Sequence[str]
    ) -> Iterator[StageKeys]:
        draft, steps, is_incremental = self.draft, self.plan.steps, self._is_incremental
        files = draft.code.files.values() if draft.code.kind == "stream" else ()
        tells_place = any(re.search(_PLACE_VARIABLES, content) for content in files)
        by_file: set[int | None] = {None}  # files, and the stages that only map them
        for number, stage in enumerate(draft.stages):
            step = steps[min(stage.step, len(steps) - 1)]
            so_far = code_key
            if not is_incremental:
                so_far = _hash([_of_step(each, code_key) for each in steps[: stage.step + 1]])
            gathers = step.only_gathers and stage.reducers > 0
            by_place = not is_incremental or stage.kind == "joining" or gathers or tells_place
            by_place |= step.sends_by_place and stage.kind in ("step", "sampling")
            by_place |= not any(e.stage in by_file and not e.whole for e in stage.inputs)
            sampled = draft.stages[number + 1] if stage.kind == "sampling" else None
            by_place |= sampled is not None and sampled.maps != stage.maps
            by_file |= set() if stage.reducers else {number}
            writes_output = stage.step >= len(steps) - 1 and stage.kind not in ("scan", "sampling")
            output = output_key if writes_output else None
            inputs = [(each.stage is None, each.whole, each.name) for each in stage.inputs]
            maps_key = _hash(
                (settings_key, so_far, stage.step, stage.kind, inputs, bool(stage.reducers)),
                # A map that only passes a part on may make tables for the output's format.
                output if gathers or stage.kind == "joining" or not stage.reducers else None,
                gathers and sum(source.size for source in draft.sources),
                tells_place and stage.reducers,
                is_incremental and step.has_combiner and draft.memory_bytes,  # which sets its runs
                by_place and sampled and sampled.reducers,
            )
            read = [splits[slice(*each.splits)] for each in stage.inputs if each.stage is None]
            # A job that ran out of memory is resumed with other needs.
            layout = replace(stage, map_needs=ONE_SLOT, reduce_needs=ONE_SLOT)
            yield StageKeys(maps_key, _hash(maps_key, layout, read, output), by_place)


def _of_step(step: StepPlan, code_key: str) -> str:
    ordering = step.signature or (step.orders_by_code and code_key)
    return _hash(ordering, step.sorts_values, step.total_order)


def _repeats(sources: Sequence[Source]) -> dict[int, int]:
    """For each source whose label an earlier one has, how many do."""
    labels, seen, repeats = [source.label for source in sources], Counter[str](), {}
    for number, label in enumerate(labels if len(set(labels)) < len(labels) else ()):
        if seen[label]:
            repeats[number] = seen[label]
        seen[label] += 1
    return repeats


def _hash(*values: object) -> str:
    return hashlib.sha256(wire.pack(values, _KEY_VERSION)).hexdigest()[:20]


def _keyed(name: str, secret: object) -> tuple[str, str]:
    """Words, and a hash under the user's token, so that the store is no help in guessing."""
    try:
        key = os.fsencode(load_token())
    except Refused:  # a client with nodes of its own needs no token
        return f"{name} (which cannot be compared without {TOKEN_VARIABLE})", unique_name()
    digest = hmac.digest(key, f"peermr resume {_hash(secret)}".encode(), "sha256")
    return f"{name} (or the token)", digest.hex()


def _is_program(name: str, content: bytes) -> bool:
    return name.endswith(_PROGRAM_SUFFIXES) or content.startswith((b"#!", b"\x7fELF"))
