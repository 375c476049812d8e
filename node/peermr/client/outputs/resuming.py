"""The client's side of `--resume`: the keys that tell one job's work from another's."""

import hashlib
import hmac
import shlex
from collections.abc import Iterable, Mapping

from msgspec.structs import asdict, replace

from peermr.errors import Refused
from peermr.job.environment import Environment
from peermr.net.token import load_token
from peermr.plan.plans import Plan
from peermr.storage.files import checksum_of, unique_name
from peermr.storage.output.claims import open_output
from peermr_protocol import wire
from peermr_protocol.records.resuming import NOTHING_REUSED
from peermr_protocol.records.spec import ONE_SLOT, Code, JobSpec, Note, Resumable, Source
from peermr_protocol.records.status import JobStatus

# A job that stops sooner has little to lose, and leaves nothing behind.
KEEP_AFTER_SECONDS = 60.0

# Every other field of a spec, a future one too, counts as input: if it differs, nothing is reused.
_OUTPUT_FIELDS = ("output_format", "output_compression", "raw_csv", "max_part_bytes", "input_types")
_NOT_INPUT = (
    *("id", "name", "submitted_at", "code", "stages", "claim", "notes", *_OUTPUT_FIELDS),
    *("memory_bytes", "skip_bad_records", "task_timeout_seconds", "max_parallel", "backups"),
    *("sealed_env", "profile", "freshness", "seeds", "client"),
)
_KEY_VERSION = 2
_PROGRAM_SUFFIXES = (".py", ".so", ".sh", ".awk", ".sed", ".pl", ".rb", ".js", ".R")


def resumable(spec: JobSpec, plan: Plan, environment: Environment, *, resumes: bool) -> Resumable:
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
        keys += [maps_key, key]
    keeps_from = 0.0 if resumes else spec.submitted_at + KEEP_AFTER_SECONDS
    return Resumable(spec.id, tuple(keys), code, keeps_from, resumes)


def take_over(spec: JobSpec) -> JobSpec:
    """Use or discard what the output's last job kept.

    Only the job's end shows whether resuming was in vain, so the spec has the reason ready.
    """
    earlier, marks = open_output(spec.claim).take_over_kept_parts(spec), spec.claim.resumable
    if marks is None or not marks.resumes:
        return spec
    reason = "no work was kept for this output"
    if earlier is not None and earlier.keys != marks.keys:
        reason = "the input, parameters, partitioning or output format have changed"
        if any(stage.label for stage in spec.stages):
            reason = reason.replace("the input,", "the input, operations,")
    return replace(spec, notes={**spec.notes, NOTHING_REUSED: Note(1, (reason,))})


def describe_kept(job: JobStatus) -> str:
    """How much a job that stopped early has kept, and how to go on. Empty if it kept nothing."""
    if not job.keeps_work:
        return ""
    counts = [
        f"{done:,} of {total:,} {noun}"
        for noun, done, total in (
            ("steps", len(job.finished_steps), job.steps),
            ("maps", job.maps.done, job.maps.total),
            ("reduces", job.reduces.done, job.reduces.total),
        )
        if done
    ]
    # A client that has lost all its nodes knows only what they told it last.
    kept = ", ".join(counts) or "whatever it had finished"
    return (
        f"kept {kept}; run it again with --resume to go on from there, or free the "
        f"space with `peermr clean {shlex.quote(job.claim.output)}`"
    )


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
