"""A job's bulk: its files and params, where together they are large enough to travel as blocks.

The spec that nodes pass around is then only an outline, which is all that scheduling needs. The
bulk is stored and sent as a shared value is. A node puts the two together again before it hands a
task to a worker.
"""

from msgspec.structs import replace

from peermr_protocol import timing, wire
from peermr_protocol.records.spec import Code, JobSpec, Record

_VERSION = 1
_SHORT_PARAM_CHARACTERS = 1000


class _Bulk(Record, frozen=True):
    """A job's code and params. The code comes first, so that its blocks serve other jobs too."""

    code: Code
    pickled_params: dict[str, bytes]
    params: dict[str, str]
    sealed_env: bytes


def pack_bulk(spec: JobSpec) -> bytes | None:
    """The job's bulk as bytes, or None if it is small enough to stay in the spec."""
    data = wire.pack(_Bulk(spec.code, spec.pickled_params, spec.params, spec.sealed_env), _VERSION)
    return data if len(data) > timing.BULK_BYTES else None


def outline(spec: JobSpec, blocks: tuple[str, ...]) -> JobSpec:
    """The spec without its bulk, which lies in these blocks. Short params stay, to be shown."""
    return replace(
        spec,
        code=replace(spec.code, files={}, input_classes=b""),
        bulk=blocks,
        params={k: v for k, v in spec.params.items() if len(v) <= _SHORT_PARAM_CHARACTERS},
        pickled_params={},
        sealed_env=b"",
    )


def bulk_blocks(spec: JobSpec) -> tuple[str, ...]:
    """The blocks of its code and of the values that this refers to. They do not outlast it."""
    return spec.bulk + spec.shared


def made_whole(spec: JobSpec, data: bytes) -> JobSpec:
    """The spec that an outline and its bulk were made from."""
    bulk: _Bulk = wire.unpack(data, _Bulk, _VERSION)
    return replace(
        spec,
        code=bulk.code,
        bulk=(),
        params=bulk.params,
        pickled_params=bulk.pickled_params,
        sealed_env=bulk.sealed_env,
    )


def input_blocks(spec: JobSpec) -> tuple[str, ...]:
    """All that the client has uploaded for the job."""
    files = tuple(block for source in spec.sources for block in source.blocks or ())
    return files + bulk_blocks(spec) + (spec.keeping.blocks if spec.keeping else ())


def side_file_blocks(spec: JobSpec) -> tuple[str, ...]:
    """The blocks that every task of the job needs."""
    sources = (spec.sources[index] for index in spec.code.large_files.values())
    return tuple(block for source in sources for block in source.blocks or ()) + bulk_blocks(spec)
