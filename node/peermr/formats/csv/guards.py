"""The ' that keeps a spreadsheet from running a cell as a formula.

Text that has a ' before a formula already gets another, so that taking one off is always right.
"""

import re

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_NUMBER = re.compile(r"'* *[+-][0-9.,]*(?:[0-9][eE][+-]?[0-9]+)?%? *")  # or a dash by itself


def needs_guard(text: str) -> bool:
    return _FORMULA.match(text) is not None and not _NUMBER.fullmatch(text)


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and needs_guard(cell) else cell
