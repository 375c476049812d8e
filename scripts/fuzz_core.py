"""Fuzz the compiled core under AddressSanitizer and UndefinedBehaviorSanitizer.

    .venv/bin/python scripts/fuzz_core.py [--seconds 60] [--seed 1]

It compiles the core once more, into build/sanitized, which needs GCC on Linux. Then it gives the
decoders and the CSV reader damaged input, and every other module random pairs, items, arrays and
columns. It ends with an error at the first report of a sanitizer, or at the first answer that
differs from the twin's.
"""

import argparse
import importlib
import os
import pkgutil
import random
import subprocess
import sys
import time
from array import array
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import accumulate
from math import prod
from pathlib import Path
from types import NoneType, SimpleNamespace
from typing import Any

import numpy as np

from peermr.core.cells import CellKind, Cells

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "sanitized"
FLAGS = "-O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all"

SCALARS = [None, True, 0, -1, 255, 2**63, -(2**63), 2**70, 0.5, -1.0, 1e300, float("nan")]
SCALARS += ["", "a\0b", "é\ud800", "x" * 70, b"\0\xff", Decimal("0.1"), date(2020, 2, 29)]
SCALARS += [datetime(9999, 12, 31, 23, 59), datetime(1, 1, 2, tzinfo=UTC), np.int8(-1), np.True_]
SCALARS += ["abcdefghijklmnopq"[:size] for size in (1, 3, 7, 8, 12, 13, 14, 16, 17)]
OBJECTS = [timedelta(-1, 2), Counter("aab"), np.eye(2, 3, dtype="f2").T, np.arange(4)[::2]]
OBJECTS += [np.zeros((0, 2)), np.datetime64("2020"), np.array([b"ab"]), np.complex64(1j)]
TEXT = [b"a", b"bc", b",", b",", b'"', b'""', b"\n", b"\n", b"\r\n", b"\r", b" ", b"'=", b"\0"]
TEXT += ["é".encode(), "\U0001f600".encode(), b"\\", b"\t"]
DTYPES = ["?", "i1", "<u2", ">i4", "i8", "f2", ">f8", "c16", "M8[s]", ">m8[ns]", "S3", "S17"]


def load(half: str) -> SimpleNamespace:
    names: dict[str, Any] = {}
    package = importlib.import_module(f"peermr.core.{half}")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        members = vars(importlib.import_module(module.name)).items()
        names |= {n: each for n, each in members if getattr(each, "__module__", "") == module.name}
    return SimpleNamespace(**names)


class Fuzzer:
    """Each `try_` method returns some work for a half of the core."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.plain, self.compiled = load("plain"), load("compiled")

    def item(self, kinds: tuple[type, ...], levels: int = 3) -> Any:
        if not levels or self.random.random() < 0.6:
            others = OBJECTS if dict in kinds else []
            return self.random.choice([*SCALARS, *others, self.random.randrange(-999, 999)])
        items = [self.item(kinds, levels - 1) for _ in range(self.random.randrange(4))]
        kind = self.random.choice(kinds)
        return {f"k{n}": item for n, item in enumerate(items)} if kind is dict else kind(items)

    def pairs(self, most: int) -> list[tuple[Any, Any]]:
        count = self.random.randrange(1, most)
        return [(self.item((tuple,)), self.item((tuple, list, dict))) for _ in range(count)]

    def damaged(self, data: bytes) -> bytes:
        changed = bytearray(data)
        for _ in range(self.random.randrange(4)):
            start = self.random.randrange(len(changed) + 1)
            some = self.random.choices([*range(28), 0x7F, 0x80, 0xC3, 0xFF], k=9)
            changed[start : start + self.random.randrange(3)] = some[
                : self.random.randrange(4) ** 2
            ]
        return bytes(changed)

    def misaligned(self, data: Any) -> memoryview:
        """The same bytes at any address, with none after them."""
        start = self.random.randrange(8)
        return np.frombuffer(bytes(start) + bytes(data), "u1").copy().data[start:]

    def numbers(self, count: int, limit: int) -> memoryview:
        return self.misaligned(array("I", self.random.choices(range(limit), k=count)))

    def try_arrays(self) -> Any:
        draw, dtype = self.random, np.dtype(self.random.choice(DTYPES))
        shape = [draw.randrange(4) for _ in range(draw.randrange(4))]
        size = dtype.itemsize * prod(shape)
        data = bytes(draw.choices([0, 1], k=size)) if dtype.kind == "b" else draw.randbytes(size)
        made = np.frombuffer(self.misaligned(data), dtype).reshape(shape)
        made.setflags(write=draw.random() < 0.5)
        steps = [slice(None, None, draw.choice([1, 1, 2, -1])) for _ in shape]
        items = [made, made.T[(*steps,)], np.broadcast_to(made, (2, *shape)), *made.flat[:2]]

        def work(core: SimpleNamespace) -> Any:
            data = core.encode_pairs(items, items)
            again = core.encode_pairs(*core.decode_pairs(data))
            return data, again, core.jsonl_lines(items, items, False)

        return work

    def try_items(self) -> Any:
        draw, count = self.random, self.random.randrange(20)
        items = [self.item((tuple, list, dict)) for _ in range(count)]
        kinds = draw.choices([int, float, str, NoneType], k=draw.randrange(1, 3))
        cells = draw.choices([each for each in SCALARS if type(each) in kinds], k=count)
        most, most_bytes = draw.randrange(1, 20), draw.randrange(999)
        given = draw.choices([len, tuple, list, bool, reversed, iter, lambda item: item], k=4)

        def work(core: SimpleNamespace) -> Any:
            failed, source = [], list(items)

            def on_error(error: Exception, item: Any) -> None:
                failed.append((type(error), item))
                del source[-1:]  # while the loops are reading it

            made = core.filtered(given[0], source, on_error, None)
            made = core.flattened(given[1], made, on_error, None)
            made = core.mapped(lambda item: (given[2](item), item)[1], made, on_error, None)
            pairs = core.keyed(lambda item: given[3](item) is None, made, on_error)
            taken = core.take_items(iter(items), most, most_bytes)
            rows = [{"a": cell, "b": item} for cell, item in zip(cells, items, strict=True)]
            columns = core.transposed(rows), core.transposed(items), core.laid_out(cells)
            for row in rows[most:][:1]:
                row["b" if most % 2 else "c"] = 0
            mask = core.kept_mask(rows, rows[::2], ["a", "b"], [cells, items])
            return runs_of(core, list(pairs), False, 2000), failed, taken, columns, mask

        return work

    def try_values(self) -> Any:
        keys, values = map(list, zip(*self.pairs(4), strict=True))
        data = self.damaged(self.plain.encode_pairs(keys, values))

        def work(core: SimpleNamespace) -> Any:
            with suppress(Exception):  # only the compiled half steps over what it does not want
                core.decode_pairs(data, lambda pickled: tuple, lambda count: slice(1, 2))
            return core.decode_pairs(data, lambda pickled: tuple)

        return work

    def try_chunks(self) -> Any:
        [chunk, *_] = runs_of(self.compiled, self.pairs(6), False, 1 << 30)[0]
        # Without the tags that lead to unpickling, as a damaged pickle may do anything.
        data = self.damaged(chunk).translate(bytes.maketrans(b"\x0e\x11\x12\x13\x14", b"\x0d" * 5))

        def work(core: SimpleNamespace) -> Any:
            with suppress(Exception):  # only the compiled half gives any
                list(core.Merger([[data]], False).lines())
            return list(core.Merger([[data]], False).batches())

        return work

    def try_text(self) -> Any:
        data = self.damaged(b"".join(self.random.choices(TEXT, k=self.random.randrange(30))))
        names = list("abcd"[: self.random.randrange(5)])
        quotes, line_breaks = self.random.choices([True, False], k=2)

        def work(core: SimpleNamespace) -> Any:
            offsets, texts = core.cut_lines(data, 0) or ([0], [])
            rows = core.plain_rows(data, 0, ",", names, quotes, line_breaks)
            lines = core.text_lines(offsets[1:], texts), core.csv_lines(texts, texts, 1, 1)
            return rows, lines, core.jsonl_lines(rows[0], rows[1], False)

        return work

    def column(self, count: int) -> Cells:
        draw, kind = self.random, self.random.choice(list(CellKind))
        first, offsets = draw.randrange(9), array("q")
        data: Any
        if kind == CellKind.OBJECTS:
            data = [self.item((tuple,), 1) for _ in range(first + count)]
        elif kind >= CellKind.TEXT:
            texts = [
                b"".join(draw.choices([*TEXT, b"\xff"], k=draw.randrange(9)))
                for _ in range(first + count)
            ]
            if kind == CellKind.UUID:
                texts = [text.ljust(16)[:16] for text in texts]
            data, offsets = b"".join(texts), array("q", accumulate(map(len, texts), initial=0))
        else:
            bits = draw.choice([2, 18, 50, 63])
            data = array("q", [draw.randrange(-(2**bits), 2**bits) for _ in range(first + count)])
        validity = draw.randbytes((first + count + 7) // 8 * draw.randrange(2))
        flags = draw.choices([True, False], k=2)
        stored = data if kind == CellKind.OBJECTS else self.misaligned(data)
        return Cells(kind, stored, self.misaligned(offsets), validity, first, *flags)

    def try_columns(self) -> Any:
        count = self.random.choice([0, 1, 5, 200])
        columns = [self.column(count) for _ in range(self.random.randrange(1, 3))]
        kind, operation = columns[0].kind, self.random.choice(["min", "max", "sum"])
        has_totals = kind in (CellKind.INT, CellKind.FLOAT)
        has_totals |= kind == CellKind.BINARY and operation != "sum"

        def work(core: SimpleNamespace) -> Any:
            offsets, data = core.encode_rows(columns, count, len(columns) > 1)
            keys = self.misaligned(offsets), self.misaligned(data)
            parts = core.hash_partitions(columns, count, len(columns) > 1, 7)
            table, totals = core.KeyTable(), core.Accumulator(operation, kind)
            numbers, new = table.add(*keys)
            if has_totals:
                totals.add(columns[0], self.misaligned(parts), 7)
            ranges = core.range_partitions(*keys, [data[:1], data[:9]])
            order = (
                core.sorted_rows(*keys),
                core.number_runs(*keys),
                core.rows_by_partition(self.misaligned(parts), 7),
            )
            found = [totals.values(), table.find(*keys), table.key_bytes]
            with suppress(OverflowError):
                found.append(totals.buffers() if kind == CellKind.INT else totals.text_bytes)
            return offsets, data, numbers, new, found, ranges, order

        return work

    def try_rows(self) -> Any:
        draw, count = self.random, self.random.choice([1, 5, 200])
        texts = [draw.randbytes(draw.randrange(20)) for _ in range(count)]
        ends = array(draw.choice("iq"), accumulate(map(len, texts), initial=0))
        offsets, data = self.misaligned(ends), self.misaligned(b"".join(texts))
        rows = self.numbers(draw.randrange(2 * count), count + (draw.random() < 0.1))
        width, sizes = draw.randrange(1, 18), draw.choices(range(1, 9), k=draw.randrange(1, 4))
        cells = self.misaligned(draw.randbytes(width * count))
        codes = [array("q", draw.choices(range(size), k=count)) for size in sizes]
        validity = draw.randbytes((count + 7) // 8 * draw.randrange(2))
        columns = [Cells(CellKind.INT, self.misaligned(each), b"", validity) for each in codes]

        def work(core: SimpleNamespace) -> Any:
            table = core.CodeTable(sizes)
            found = [table.find(columns, some, self.misaligned) for some in (count // 2, count)]
            taken = core.take_texts(offsets, ends.itemsize, data, rows)
            return found, taken, core.take_cells(cells, width, rows)

        return work

    def try_sort(self) -> Any:
        pairs = [*self.pairs(150), (datetime(2020, 1, 1, tzinfo=UTC), {1})]
        by = self.random.choice([False, lambda value: (len(repr(value)) % 3, {})])
        limit = self.random.choice([2000, 1 << 30])
        starts = sorted(self.plain.encode_key(key) for key, _ in pairs[:4])
        boundaries = self.random.choice([None, starts])

        def work(core: SimpleNamespace) -> Any:
            runs, found = runs_of(core, pairs, by, limit), []
            output = core.PairBatcher(lambda *batch: found.append(batch), False)
            core.Merger(runs, by).reduce(lambda key, values: [(key, next(values))], output, True)
            output.flush()
            return runs, found, runs_of(core, pairs, by, limit, (7, None, boundaries))

        return work


def runs_of(
    core: SimpleNamespace, pairs: list[Any], by: Any, limit: int, to: Any = (1, None, None)
) -> list[list[bytes]]:
    """Each run's chunks. `to` has the arguments of `partition`."""
    runs = []

    def spill(run: Any) -> None:
        run.combine(lambda key, values: ((key, value) for value in values))
        run.partition(*to)
        runs.append([chunk for _, chunk in run.chunks()])

    buffer = core.SortBuffer(by, True, limit, spill)
    buffer.feed(pairs)
    if not by:
        first, buffer = buffer.take(), core.SortBuffer(by, False, limit, spill)
        buffer.feed(pairs)
        buffer.absorb(first)
    spill(buffer.take())
    return runs


def fuzz(seed: int, seconds: float) -> None:
    import peermr.core.compiled
    from peermr.core.rules import CorruptData

    peermr.core.compiled.__path__[:] = [str(BUILD / "lib" / "peermr" / "core" / "compiled")]

    def answer(work: Any, core: SimpleNamespace) -> str:
        try:
            return ascii(work(core))
        except (CorruptData, ValueError, TypeError, ArithmeticError, AttributeError, IndexError):
            return "refused"

    fuzzer, tried = Fuzzer(seed), Counter[tuple[str, str]]()
    kinds = [fuzzer.try_values, fuzzer.try_chunks, fuzzer.try_text] * 30 + [fuzzer.try_sort]
    kinds += [fuzzer.try_columns, fuzzer.try_rows, fuzzer.try_items, fuzzer.try_arrays] * 5
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        kind = fuzzer.random.choice(kinds)
        work = kind()
        plain, compiled = answer(work, fuzzer.plain), answer(work, fuzzer.compiled)
        if plain != compiled:
            sys.exit(
                f"{kind.__name__}, case {tried.total()}:\nplain    {plain}\ncompiled {compiled}"
            )
        tried[kind.__name__, "refused" if plain == "refused" else "answered"] += 1
    for (name, outcome), count in sorted(tried.items()):
        print(f"{name}: {count:,} {outcome}")


def run_sanitized() -> int:
    folders = ["--build-lib", BUILD / "lib", "--build-temp", BUILD / "temp"]
    build = [sys.executable, "setup.py", "--quiet", "build_ext", *folders]
    subprocess.run(build, cwd=ROOT, env=os.environ | {"CFLAGS": FLAGS}, check=True)
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    # Python's own allocator would hide small objects from the sanitizer, and frees little at exit.
    settings = {"LD_PRELOAD": library, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.call([sys.executable, *sys.argv, "--inside"], env=os.environ | settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        sys.exit(run_sanitized())
    fuzz(arguments.seed, arguments.seconds)
