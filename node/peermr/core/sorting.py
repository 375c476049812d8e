"""The sort's loops, from the half that is in use. `plain/` says what each of them does."""

from peermr.core import COMPILED

if COMPILED:
    from peermr.core.compiled import buffer, intake, keys, merger, run, values
else:
    from peermr.core.plain import buffer, intake, keys, merger, run, values  # type: ignore[no-redef]

Intake = intake.Intake
PairBatcher = intake.PairBatcher
SortBuffer = buffer.SortBuffer
UnsortedRun = run.UnsortedRun
Merger = merger.Merger
encode_key = keys.encode_key
encode_pair = values.encode_pair
encode_pairs = values.encode_pairs
decode_pairs = values.decode_pairs
