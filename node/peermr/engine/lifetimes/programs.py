"""Loading the code of a client's calls in a worker, as that of a job is loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peermr.engine.lifetimes import lasting
from peermr.engine.lifetimes.randomness import Generators
from peermr.engine.warm import origins
from peermr.engine.working_folder import write_code
from peermr.job.environment import Environment, applied
from peermr.job.loading import code_in_place
from peermr.job.travel.finder import forget_loads
from peermr.job.travel.params import PackedParams
from peermr_protocol.records.spec import Code


@contextmanager
def loaded_code(
    code: Code, scratch: Path, slot: int, environment: Environment, generators: Generators
) -> Iterator[Path]:
    """The path of the code's entry, while its folder is current and its modules are importable."""
    folder = scratch / "working" / "job"
    forget_loads()
    origins.take_away()
    write_code(code, folder)
    with (
        applied(environment),
        lasting.while_loaded(generators),
        code_in_place(code, PackedParams({}, {}), folder, slot, generators.importing) as entry,
    ):
        yield entry
