"""The libraries that a worker may import before it loads a job, and so have from a template.

Code may set a variable, or patch a module, and only then import a library. So only the imports that
it begins with count. To do those ahead leaves the order of all effects as it was.
"""

import dis
import importlib.util
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType

from msgspec.structs import replace

from peermr.job.definition import Job
from peermr.job.travel.finder import ELSEWHERE
from peermr.job.travel.imports import OwnModules, module_name
from peermr.job.travel.modules import is_reserved
from peermr.job.travel.named_modules import IN_EVERY_WORKER
from peermr.storage.urls import is_url, scheme_of
from peermr_protocol.records.spec import Code, JobSpec

OF_THE_FORMATS = "peermr"  # ends a list that the libraries of the job's formats may follow

_MAX_NAMES = 1000
_OF_SCHEMES = {
    "s3": "s3fs",
    "gs": "gcsfs",
    **dict.fromkeys(("http", "https"), "fsspec.implementations.http"),
}
# The beginnings of the instructions that call nothing and change no object. Any other one ends the
# search, so those of a later Python cost speed at most.
_INERT = (
    *("LOAD_", "BUILD_", "IMPORT_", "STORE_NAME", "STORE_FAST", "STORE_GLOBAL", "STORE_DEREF"),
    *("RESUME", "NOP", "POP_TOP", "EXTENDED_ARG", "MAKE_", "SET_FUNCTION_", "COPY", "SWAP"),
    *("BINARY_", "UNARY_", "UNPACK_", "LIST_EXTEND", "SET_UPDATE", "RETURN_", "CALL_INTRINSIC"),
)


class LeadingImports:
    """Reads code in the order in which it will run, and runs none of it."""

    def __init__(self, own: OwnModules) -> None:
        self._own_files = {module_name(n): file for n, file in (own.beside | own.elsewhere).items()}
        self._own_tops = {name.partition(".")[0] for name in self._own_files}
        self._read: set[str] = set()
        self._names: list[str] = []
        self._has_acted = False  # some code that was read may have had an effect
        self._imports_late = False  # and a library's import came after it

    def libraries(self) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(self._names))[:_MAX_NAMES]
        return names if self._imports_late else (*names, OF_THE_FORMATS)

    def add_unordered(self, names: Iterable[str]) -> None:
        """Add imports that have no fixed place among those that were read, as a pickle's."""
        if not self._imports_late:
            self._names += [name for name in names if self._is_library(name)]

    def read_file(self, file: Path, package: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                code = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError):  # its import will say so
            self._has_acted = True
        else:
            self._read_code(code, package)

    def read_function(self, function: object) -> None:
        """Read the function that is called first once the job has loaded."""
        if type(function) is FunctionType and not (self._has_acted or self._imports_late):
            self._read_code(function.__code__, function.__globals__.get("__package__") or "")
            self._imports_late = False  # a task's input is opened before that in any case

    def read_module(self, name: str) -> None:
        parts = name.split(".")
        for module in (".".join(parts[: n + 1]) for n in range(len(parts))):
            if module not in self._read and (file := self._own_files.get(module)):
                self._read.add(module)
                is_package = file.name == "__init__.py"
                self.read_file(file, module if is_package else module.rpartition(".")[0])

    def _read_code(self, code: CodeType, package: str) -> None:
        if self._imports_late:
            return
        constants: list[object] = []
        resumes_at = 0
        for each in dis.get_instructions(code):
            if each.offset < resumes_at:
                continue
            if each.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                constants.append(each.argval)
            elif each.opname == "IMPORT_NAME":
                for name in _imported(each.argval, constants[-2:], package):
                    self._import(name)
            elif each.opname == "JUMP_FORWARD" and not self._has_acted:
                resumes_at = each.argval  # past `except`, which runs only if an import fails
            elif each.opname in ("RETURN_VALUE", "RETURN_CONST") and not self._has_acted:
                return
            elif not each.opname.startswith(_INERT) or each.argrepr.endswith("="):  # as in `+=`
                self._has_acted = True

    def _import(self, name: str) -> None:
        if not self._is_library(name):
            self.read_module(name)
        elif self._has_acted:
            self._imports_late = True
        else:
            self._names.append(name)

    def _is_library(self, name: str) -> bool:
        top = name.partition(".")[0]
        return not (is_reserved(name) or top in self._own_tops or top in IN_EVERY_WORKER)


def _imported(module: str, operands: list[object], package: str) -> Iterator[str]:
    """The dotted names in one import statement. Its operands are its dots and its names."""
    match operands:
        case [int(dots), tuple(names)] if package.count(".") + bool(package) >= dots:
            module = importlib.util.resolve_name("." * dots + module, package)
            yield from (f"{module}.{name}" for name in names)
        case [0, None]:
            yield module


def first_function(job: Job) -> object:
    """The first of the job's functions that a map calls."""
    step = job.steps[0]
    if job.reader:
        return None  # it runs beside the others
    return step.mapper_init or step.mapper or step.batch_mapper


def with_format_libraries(spec: JobSpec) -> JobSpec:
    """Add what peermr imports to read the job's inputs and to write its output."""
    if spec.code.libraries[-1:] != (OF_THE_FORMATS,):
        return spec
    names = [*spec.code.libraries[:-1]]
    if any(source.format == "parquet" for source in spec.sources):
        names.append("peermr.formats.parquet.reading")
    if spec.output_format == "parquet":
        names.append("peermr.formats.parquet.writing")
    schemes = sorted(_schemes_of(spec) & _OF_SCHEMES.keys())
    names += dict.fromkeys(_OF_SCHEMES[each] for each in schemes)
    return replace(spec, code=replace(spec.code, libraries=tuple(names)))


def modules_of_formats(spec: JobSpec) -> set[str]:
    """The installed modules that peermr needs for the job's inputs and its output."""
    formats = {spec.output_format, *(source.format for source in spec.sources)}
    modules = {"pyarrow"} if "parquet" in formats else set()
    if schemes := _schemes_of(spec):
        from fsspec.registry import known_implementations as known

        modules |= {known[each]["class"] for each in schemes & known.keys()}
    return {module for module in modules if not module.startswith("fsspec.")}


def _schemes_of(spec: JobSpec) -> set[str]:
    places = (spec.claim.output, *(source.path for source in spec.sources))
    return {scheme_of(place) for place in places if is_url(place)}


def own_top_names(code: Code) -> tuple[str, ...]:
    """The top-level modules that a job brings along, which win over a node's of the same name."""
    home = os.path.dirname(code.entry)
    files = (name for name in (*code.files, *code.large_files) if name.endswith((".py", ".so")))
    paths = (os.path.relpath(name, home).removeprefix(f"{ELSEWHERE}/") for name in files)
    names = (*paths, *code.origins, *code.stand_ins)
    return tuple(sorted({name.partition("/")[0].partition(".")[0] for name in names}))


def only_libraries(code: Code) -> Code | None:
    """As little of the code as a node needs to have its libraries. None if it has none."""
    if set(code.libraries) <= {OF_THE_FORMATS} and code.packages is None:
        return None
    own = own_top_names(code)
    little = Code(code.kind, "", {}, folder=code.folder, stand_ins=own, libraries=code.libraries)
    return replace(little, packages=code.packages)
