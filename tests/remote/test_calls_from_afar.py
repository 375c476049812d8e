"""Calls on nodes that see none of their client's files."""

import sys

from tests.support.command import finish
from tests.support.namespaces import needs_namespaces

pytestmark = needs_namespaces

FILES = {
    "shop/__init__.py": "",
    "shop/prices.py": """
from pathlib import Path

def price(n):
    folder = Path(__file__).parent
    return n * int((folder / "rate.txt").read_text()) + len((folder / "table.bin").read_bytes())
""",
    "shop/rate.txt": "7",
    "shop/table.bin": "x" * 3_000_000,
    "late.py": "ANSWER = 42",
    "program.py": """
import os
import numpy as np
import peermr
from shop.prices import price

def answer():
    import late
    return late.ANSWER

with peermr.connect(os.environ["PEERMR_CLUSTER"]) as cluster, cluster.executor() as executor:
    print(list(cluster.imap(price, range(3))), executor.submit(answer).result())
    ones = np.ones(1_500_000)
    print({each.result() for each in [executor.submit(len, ones) for _ in range(6)]})
""",
}


def test_modules_their_data_and_large_arguments_travel(site, folder):
    (folder / "shop").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    done = finish(site.launch("program.py", program=[sys.executable], cwd=folder))
    assert done.stdout == "[3000000, 3000007, 3000014] 42\n{1500000}\n"
