"""Which modules some code imports, inside its functions too, and which files those are."""

import dis
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType

from peermr.job.modules import is_reserved


def imports_in(code: CodeType, package: str) -> Iterator[str]:
    """Absolute names. `from a import b` gives `a.b`, though `b` may be no module."""
    constants: list[object] = []
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from imports_in(instruction.argval, package)
        elif instruction.opname == "IMPORT_NAME":
            # The two constants before this instruction are the leading dots and the names.
            level, names = constants[-2:]
            assert isinstance(level, int) and isinstance(names, tuple | None)
            parts = package.split(".") if package else []
            base = parts[: len(parts) + 1 - level] if level else []
            module = ".".join([*base, *filter(None, [instruction.argval])])
            yield from [f"{module}.{name}".lstrip(".") for name in names] if names else [module]
        elif instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constants.append(instruction.argval)


def with_local_imports(files: Iterable[Path], root: Path) -> dict[str, Path]:
    """These files and all that they import from `root`, by their names from there."""
    found: dict[str, Path] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        name = os.path.relpath(file, root)
        if name not in found:
            found[name] = file
            for module in _imports_in_file(file, ".".join(Path(name).parent.parts)):
                waiting += module_files(module, root)
                _warn_if_hidden(module, root, file)
    return dict(sorted(found.items()))


def module_files(module: str, root: Path) -> list[Path]:
    """The files in `root` that importing this dotted name would run."""
    if is_reserved(module):
        return []
    files = []
    for part in module.split("."):
        files += [root / f"{part}.py", root / part / "__init__.py"]
        root /= part
    return [file for file in files if file.is_file()]


def _imports_in_file(file: Path, package: str) -> Iterable[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            code = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):
        return ()  # reported when the file is packed, or when a task imports it
    return imports_in(code, package)


def _warn_if_hidden(module: str, root: Path, importer: Path) -> None:
    twin = root / f"{module.partition('.')[0]}.py"
    if twin.stem in sys.stdlib_module_names and twin != importer and twin.is_file():
        text = f"it gets Python's own {twin.stem}, not {twin}; rename yours to use it"
        warnings.warn_explicit(text, UserWarning, str(importer), lineno=0)
