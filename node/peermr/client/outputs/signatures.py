"""What tells one dataset's steps from another's, so that a resumed job never mixes their work.

Whoever resumes vouches for the body of a function that has a name at the top of a module, as they
do for a job's mapper. All else is part of the operation: its arguments, a lambda's code, what a
closure holds, and the whole of a function that makes keys. The line that it stands on is not.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from peermr.engine.lifetimes.digests import Digest
from peermr.job.operations.origins import Origin
from peermr.job.operations.steps import DatasetJob
from peermr.plan.plans import Plan


def with_signatures(plan: Plan, job: DatasetJob) -> Plan:
    steps = (
        replace(planned, signature=Digest(_lasting(step)).bytes.hex())
        for planned, step in zip(plan.steps, job.dataset_steps, strict=True)
    )
    return replace(plan, steps=tuple(steps))


def _lasting(value: Any, field: str = "") -> object:
    if field == "function":
        name = getattr(value, "__qualname__", "")
        return (getattr(value, "__module__", None), name) if name.isidentifier() else value
    if isinstance(value, Origin) or field == "known_items":
        return None
    if isinstance(value, Struct) and not callable(value):
        return type(value).__name__, [_lasting(v, name) for name, v in asdict(value).items()]
    return list(map(_lasting, value)) if type(value) is tuple else value
