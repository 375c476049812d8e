"""A dataset's loops, from the half that is in use. `plain/` says what each of them does."""

from peermr.core import COMPILED

if COMPILED:
    from peermr.core.compiled import items
else:
    from peermr.core.plain import items  # type: ignore[no-redef]

mapped = items.mapped
filtered = items.filtered
flattened = items.flattened
kept_mask = items.kept_mask
keyed = items.keyed
take_items = items.take_items
transposed = items.transposed
laid_out = items.laid_out
