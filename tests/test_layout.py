"""The tree stays small enough to find one's way in."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def modules(*folders):
    return [path for folder in folders for path in (ROOT / folder).rglob("*.py")]


def test_no_folder_holds_more_than_16_modules():
    sizes = Counter(path.parent for path in modules("node", "protocol", "scripts", "tests"))
    assert {folder: size for folder, size in sizes.items() if size > 16} == {}


def test_no_two_public_classes_share_a_name():
    names = Counter(
        node.name
        for path in modules("node", "protocol")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, times in names.items() if times > 1] == []
