"""A job's params. Strings travel as they are, and long ones and other values as pickles."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

_LONG_CHARACTERS = 256 << 10  # more than a command line takes


class PackedParams(NamedTuple):
    """As the spec holds them."""

    strings: dict[str, str]
    pickles: dict[str, bytes]


def pack_params(
    params: Mapping[str, object] | None, job_file: str | os.PathLike[str] | None = None
) -> PackedParams:
    packed = PackedParams({}, {})
    for name, value in (params or {}).items():
        if type(value) is str and len(value) < _LONG_CHARACTERS:
            packed.strings[str(name)] = value
        else:
            from peermr.job.travel.pickled_params import pickle_param

            packed.pickles[str(name)] = pickle_param(str(name), value, job_file)
    return packed


def unpack_params(
    packed: PackedParams, params: dict[str, Any], job_module: ModuleType | None
) -> None:
    """Add what `params` lacks. A value of a class that the job file has yet to define must wait."""
    params.update(packed.strings)
    for name in [name for name in packed.pickles if name not in params]:
        from peermr.job.travel.pickled_params import NotDefinedYet, unpickle_param

        try:
            params[name] = unpickle_param(packed.pickles[name], job_module)
        except NotDefinedYet:
            continue
