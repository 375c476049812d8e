"""What the parts of one table must agree on, as the terms that the protocol compares.

Text, JSON and CSV parts agree on whether None is a key, and Parquet parts on their columns' types.
A task knows only its own pairs. So it writes a part as if the table had no others, and that part is
written again if the others show that it was wrong.
"""

from msgspec.structs import replace

from peermr.formats.registry import EXACT
from peermr_protocol.records.attempts import Findings, Part, Receipt, Terms

_KEYS, _NO_KEYS = b"keys", b"no keys"


def table_of(folder: str) -> str:
    """Other tools read folders such as `lang=de` and `lang=en` as one table, so they must agree."""
    return "/".join(name.partition("=")[0] + "=" * ("=" in name) for name in folder.split("/"))


def with_terms(receipt: Receipt) -> Receipt:
    """Give each part the terms that follow from its layout, unless it has some."""
    extras = tuple(map(_part_with_terms, receipt.extras))
    return replace(receipt, part=_part_with_terms(receipt.part), extras=extras)


def must_write_keys(findings: Findings, folder: str) -> bool:
    """Whether None is a key in this folder, because other pairs of its table have keys."""
    return _KEYS in findings.get(table_of(folder), ())


def _part_with_terms(part: Part) -> Part:
    layout, table = part.layout, table_of(part.place)
    if layout is None or part.terms:
        return part
    if layout.schema:
        terms = Terms(table, layout.schema, "if_agreed" if layout.complete else "never")
        return replace(part, terms=terms, layout=replace(layout, schema=b"", complete=False))
    if not part.records or layout.format == EXACT:  # which writes None as it does any key
        return part
    if layout.keyless == part.records:
        return replace(part, terms=Terms(table, _NO_KEYS, "if_agreed"))
    # A key that came after values had been written alone has spoiled the part.
    return replace(part, terms=Terms(table, _KEYS, "never" if layout.keyless else "always"))
