"""The keys that tell one job's work from another's, and why they differ."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from peermr.errors import Refused
from peermr.job.environment import Environment
from peermr.net.token import load_token
from peermr.plan.plans import Plan
from peermr.storage.files import checksum_of, unique_name
from peermr.storage.output.kept import Label
from peermr_protocol import wire
from peermr_protocol.records.resuming import NOTHING_REUSED
from peermr_protocol.records.spec import (
    ONE_SLOT,
    Code,
    JobSpec,
    Keeping,
    KeepingMode,
    Note,
    Notes,
    Source,
    StageKeys,
)

# Every other field of a spec, a future one too, counts as input: if it differs, nothing is reused.
_OUTPUT_FIELDS = ("output_format", "output_compression", "raw_csv", "max_part_bytes", "input_types")
_NOT_INPUT = (
    *("id", "name", "submitted_at", "code", "stages", "claim", "notes", *_OUTPUT_FIELDS),
    *("memory_bytes", "skip_bad_records", "task_timeout_seconds", "max_parallel", "backups"),
    *("sealed_env", "profile", "freshness", "seeds", "client", "keeping"),
)
_KEY_VERSION = 2
_PROGRAM_SUFFIXES = (".py", ".so", ".sh", ".awk", ".sed", ".pl", ".rb", ".js", ".R")


@dataclass(frozen=True)
class Keys:
    """Makes a job's keys, once it has its claim. `earlier` are the kept runs', newest first."""

    draft: JobSpec  # as it was planned, with nothing sealed or uploaded
    plan: Plan
    environment: Environment = field(repr=False)
    mode: KeepingMode

    def keyed(self, earlier: Sequence[Label]) -> tuple[Keeping, Label]:
        stages, code = _stage_keys(self.draft, self.plan, self.environment)
        return Keeping(self.mode, stages), Label(code)

    def explain(self, spec: JobSpec, label: Label, earlier: Sequence[Label]) -> Notes:
        """Only the job's end shows whether resuming was in vain, so this has the reason ready."""
        if self.mode == "unasked":
            return {}
        reason = "no work was kept for this output"
        if earlier:
            reason = "the input, parameters, partitioning or output format have changed"
            if any(stage.label for stage in spec.stages):
                reason = reason.replace("the input,", "the input, operations,")
        return {NOTHING_REUSED: Note(1, (reason,))}


def _stage_keys(
    spec: JobSpec, plan: Plan, environment: Environment
) -> tuple[tuple[StageKeys, ...], str]:
    """Whoever resumes a job vouches for its code, but the work of two partitioners, two orders of
    values or two writers is never right together. So there the code is part of the key.
    """
    key, keys = _input_key(spec), []
    code = _hash(_digest_of(spec.code), _keyed_hash(environment))
    output = [getattr(spec, name) for name in _OUTPUT_FIELDS]
    output += [ascii(plan.output_schema), spec.claim.part_suffix, plan.has_writer and code]
    orderings = [
        (s.signature or (s.orders_by_code and code), s.sorts_values, s.total_order)
        for s in plan.steps
    ]
    # A job that ran out of memory is resumed with other needs.
    stages = [replace(each, map_needs=ONE_SLOT, reduce_needs=ONE_SLOT) for each in spec.stages]
    for number, stage in enumerate(stages):
        sampled = stages[number + 1] if stage.kind == "sampling" else None
        maps_key = _hash(key, stage, sampled, orderings[stage.step : stage.step + 1])
        writes_output = stage.step >= len(plan.steps) - 1 and stage.kind not in ("scan", "sampling")
        key = _hash(maps_key, output if writes_output else None)
        keys.append(StageKeys(maps_key if stage.reducers else key, key))
    return tuple(keys), code


def _hash(*values: object) -> str:
    return hashlib.sha256(wire.pack(values, _KEY_VERSION)).hexdigest()[:20]


def _keyed_hash(secrets: Mapping[str, str | bytes]) -> str:
    """A hash under the user's token, so that nobody who reads a claim can try guesses on it."""
    if not secrets:
        return ""
    try:
        key = load_token().encode(errors="surrogateescape")
    except Refused:  # a client with nodes of its own needs no token
        return unique_name()
    return hmac.digest(
        key, f"peermr resume {_hash(sorted(secrets.items()))}".encode(), "sha256"
    ).hex()


def _digest_of(code: Code) -> str:
    stable = {code.entry: code.digest.encode()} if code.digest else {}
    return _hash_of_files(code, (code.files | stable).items())


def _hash_of_files(code: Code, files: Iterable[tuple[str, bytes]]) -> str:
    plain = dict(files)
    secrets = {name: plain.pop(name) for name in code.sealed if name in plain}
    return _hash(sorted(plain.items()), _keyed_hash(secrets))


def _input_key(spec: JobSpec) -> str:
    given = {name: value for name, value in asdict(spec).items() if name not in _NOT_INPUT}
    given["sources"] = list(map(_lasting, spec.sources))
    given["params"] = sorted(spec.params.items())
    given["pickled_params"] = sorted(spec.pickled_params.items())
    code = spec.code
    given |= {"packages": code.packages} if code.packages else {}
    files = (file for file in code.files.items() if file[0] != code.entry)
    return _hash(given, _hash_of_files(code, (file for file in files if not _is_program(*file))))


def _is_program(name: str, content: bytes) -> bool:
    return name.endswith(_PROGRAM_SUFFIXES) or content.startswith((b"#!", b"\x7fELF"))


def _lasting(source: Source) -> Source:
    """The source in a form that is equal in another run only if its content is."""
    if source.spooled:  # items and stdin lie in a new temporary file in each run
        with open(source.path, "rb") as file:
            return replace(source, path=source.label, version=checksum_of(file))
    # A server that gives neither a time nor an ETag may send anything next time.
    return source if source.version else replace(source, version=unique_name())
