"""Whether code may depend on the hash seed, which decides the order in which a set iterates."""

import dis
from itertools import pairwise
from types import CodeType

_NAMES = {"set", "frozenset", "hash"}
_VIEWS = {"keys", "items"}  # `a.keys() & b` is a set


def may_iterate_a_set(code: CodeType) -> bool:
    if _NAMES.intersection(code.co_names):
        return True
    has_views = bool(_VIEWS.intersection(code.co_names))
    for this, following in pairwise(dis.get_instructions(code)):
        if (
            this.opname == "BUILD_SET"
            or (isinstance(this.argval, frozenset) and following.opname != "CONTAINS_OP")
            or (has_views and this.opname == "BINARY_OP" and this.argrepr in ("&", "|", "^", "-"))
            or (isinstance(this.argval, CodeType) and may_iterate_a_set(this.argval))
        ):
            return True
    return False
