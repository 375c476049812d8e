"""The requests that a node answers beside its links. Each is a POST of one packed record."""

from typing import Annotated, ClassVar

import msgspec

from peermr_protocol.records.spec import (
    BLOCK_BYTES,
    Address,
    Claim,
    Count,
    Folder,
    Id,
    JobSpec,
    Record,
    Source,
)

LINK_PATH = "/link"
HOLD_PATH = "/hold/{client}"
PREVIEW_PATH = "/preview"

Offset = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]


class Post(Record, frozen=True):
    path: ClassVar[str]


class HeldValues(Record, frozen=True):
    """On a client's WebSocket at HOLD_PATH: the change in the blocks of its shared values."""

    added: tuple[Id, ...] = ()
    removed: tuple[Id, ...] = ()


class Preview(Record, frozen=True):
    """On a client's WebSocket at PREVIEW_PATH: a job that it is still importing."""

    spec: JobSpec
    origin: Folder  # the job file's
    most_tasks: Annotated[int, msgspec.Meta(ge=1)] | None = None  # at once


class Sees(Post, frozen=True):
    """Answered by whether the node sees the claim, and whether it sees each source."""

    path = "/sees"
    claim: Claim
    sources: tuple[Source, ...]


class SeesFiles(Post, frozen=True):
    """Answered by whether the node sees each folder, and then each source."""

    path = "/sees/files"
    folders: tuple[Folder, ...]
    sources: tuple[Source, ...]


class HeldBlocks(Post, frozen=True):
    """Answered by those of the ids that the node holds."""

    path = "/blocks/held"
    ids: tuple[Id, ...]
    spare: bool = False  # from eviction, for a job that is about to be submitted
    folder: str = ""  # the client's own blocks, to which a node on its disk makes hard links


class PutBlocks(Post, frozen=True):
    path = "/blocks/put"
    blocks: tuple[bytes, ...]


class PullBlocks(Post, frozen=True):
    path = "/blocks/pull"
    ids: tuple[Id, ...]
    source: Address


class GetBlock(Post, frozen=True):
    """Answered by the bytes of the block as they are, or by none."""

    path = "/blocks/get"
    id: Id
    ask: tuple[Address, ...] = ()  # the nodes to get it from, if this one lacks it


class Padding(Post, frozen=True):
    """Shows how fast a link is. Answered by `wanted_bytes` bytes."""

    path = "/padding"
    sent: bytes = b""
    wanted_bytes: Annotated[int, msgspec.Meta(ge=0, le=BLOCK_BYTES)] = 0


class LogPiece(Record, frozen=True):
    attempt: str
    task: str
    number: int
    text: str
    cursor: int  # pass it back under `attempt` to get what follows
    written_at: float = 0.0  # when its log last grew


class ReadLogs(Post, frozen=True):
    """Answered by a list of `LogPiece`."""

    path = "/logs"
    job: Id
    task: str | None
    cursors: dict[str, Offset]


class GetRegions(Post, frozen=True):
    """Answered by the stream that `region_stream` describes."""

    path = "/regions"
    job: Id
    reducer: Count
    attempts: tuple[Id, ...]
