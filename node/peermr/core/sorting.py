"""The sort's loops, from the half that is in use. `plain/` says what each of them does."""

from peermr.core import COMPILED

if not COMPILED:
    from peermr.core.plain.buffer import SortBuffer
    from peermr.core.plain.intake import Intake, PairBatcher
    from peermr.core.plain.keys import encode_key
    from peermr.core.plain.merger import Merger
    from peermr.core.plain.run import Run
    from peermr.core.plain.values import decode_pairs, encode_pairs
else:
    from peermr.core.compiled.buffer import SortBuffer
    from peermr.core.compiled.intake import Intake, PairBatcher
    from peermr.core.compiled.keys import encode_key
    from peermr.core.compiled.merger import Merger
    from peermr.core.compiled.run import Run
    from peermr.core.compiled.values import decode_pairs, encode_pairs

__all__ = [
    "Intake",
    "Merger",
    "PairBatcher",
    "Run",
    "SortBuffer",
    "decode_pairs",
    "encode_key",
    "encode_pairs",
]
