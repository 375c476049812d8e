"""Keep the lines that match a regular expression. With no reducer, they stay in input order.

peermr run examples/grep.py examples/data/text --param pattern=basket
"""

import re

import peermr

params = peermr.task().params
if "pattern" not in params:
    raise ValueError("say what to look for with --param pattern=REGEX")
pattern = re.compile(params["pattern"])


def mapper(offset, line):
    if pattern.search(line):
        yield None, line  # with no key, the value is written alone
