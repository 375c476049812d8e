"""A job file's preview: as much of its spec as can be told without importing it."""

import ast
import mmap
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from peermr.errors import Refused
from peermr.job.environment import Environment
from peermr.job.travel.imports import Search, parse_file
from peermr.job.travel.libraries import OF_THE_FORMATS, LeadingImports
from peermr.job.travel.packing import pack_sources
from peermr.job.travel.params import PackedParams
from peermr.plan.needs import NEEDS_KEYWORDS
from peermr.storage.input.sources import pin
from peermr_protocol.records.spec import Claim, JobSpec, Packages, Stage, StageInput

_ANY_STAGE = Stage(0, 1, 0, (StageInput((0, 1), splits=(0, 1)),))


class Importing(Struct):
    """A job file whose import has begun."""

    id: str  # the job's
    path: Path  # absolute
    params: PackedParams
    environment: Environment
    seeds: dict[str, int]
    most_tasks: int | None  # at once, if the options set a limit
    packages: Packages | None = None
    _is_imported: mmap.mmap = field(default_factory=lambda: mmap.mmap(-1, 1))  # a fork sees it too

    @property
    def goes_on(self) -> bool:
        return not self._is_imported[0]

    def close(self) -> None:
        self._is_imported[0] = 1

    def preview(self) -> JobSpec:
        """A spec with code, and nothing to run. Raises whatever a faulty job file causes."""
        tree, search = parse_file(self.path), Search(self.path.parent, is_on_the_path=False)
        if _may_declare_needs(tree):
            raise Refused("a job with needs of its own is loaded only where it has been given room")
        search.read_source(self.path, tree, "")
        own = search.finish()
        own.beside[self.path.name], own.hidden = self.path, []
        leading = LeadingImports(own)
        leading.read_file(self.path, "")
        own.libraries = tuple(name for name in leading.libraries() if name != OF_THE_FORMATS)
        code, large = pack_sources(self.path, own, _named_files(tree))
        code = replace(code, packages=self.packages)
        return JobSpec(
            id=self.id,
            name=self.path.name,
            submitted_at=time.time(),
            code=replace(code, large_files={name: index for index, name in enumerate(large)}),
            sources=tuple(pin(str(path)) for path in large.values()),
            splits=((),),
            stages=(_ANY_STAGE,),
            claim=Claim(self.id, "", 0, ""),
            claim_visible=False,
            params=self.params.strings,
            pickled_params=self.params.pickles,
            seeds=self.seeds,
        )


Announce = Callable[[Importing], object]


def _may_declare_needs(tree: ast.Module) -> bool:
    """Whether the source names CPUS, GPUS or TASK_MEMORY. A miss costs the preview's workers."""
    names = (
        getattr(node, field, None) for node in ast.walk(tree) for field in ("id", "arg", "name")
    )
    return any(isinstance(name, str) and name.lower() in NEEDS_KEYWORDS for name in names)


def _named_files(tree: ast.Module) -> list[str]:
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name("FILES")], value):
                with suppress(ValueError):  # it is worked out
                    return [str(name) for name in ast.literal_eval(value)]
    return []
