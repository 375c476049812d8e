"""The workloads, and the seeded data that they run on."""

import csv
import gzip
import itertools
import json
import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

JOBS = Path(__file__).with_name("jobs")
DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")


@dataclass(frozen=True)
class Workload:
    job: str
    make: Callable[[Path, float], None]

    def data(self, folder: Path, scale: float) -> Path:
        """The input, made at first use."""
        path = folder / f"{self.make.__name__}-{scale:g}"
        if not path.exists():
            unfinished = path.with_name(f"{path.name}-unfinished")
            self.make(unfinished, scale)
            unfinished.rename(path)
        return path


def _dictionary() -> str:
    if not DICTIONARY.exists():
        raise SystemExit(f"{DICTIONARY} is missing; install Debian's package dict-gcide")
    return gzip.decompress(DICTIONARY.read_bytes()).decode("cp1252", "replace")


def words(path: Path, scale: float) -> None:
    """160 MB: four copies of a dictionary."""
    text = _dictionary()
    copies, rest = divmod(int(4 * scale * len(text)), len(text))
    with path.open("w", encoding="utf-8") as file:
        file.writelines([text] * copies + [text[:rest]])


def small_files(path: Path, scale: float) -> None:
    """20,000 files of 2 kB: one copy of the dictionary."""
    lines = _dictionary().splitlines(keepends=True)
    path.mkdir(exist_ok=True)
    for number in range(int(20_000 * scale)):
        start = number % 20_000 * 60
        (path / f"{number:06}.txt").write_text("".join(lines[start : start + 60]), "utf-8")


def records(path: Path, scale: float) -> None:
    """300 MB: 3 million lines of a random 10-character key, a tab and 88 characters."""
    seeded = random.Random(1)
    alphabet = ((string.ascii_letters + string.digits) * 5)[:256].encode()
    with path.open("wb") as file:
        for _ in range(int(3_000 * scale)):
            block = bytearray(seeded.randbytes(100_000).translate(alphabet))
            block[10::100], block[99::100] = b"\t" * 1_000, b"\n" * 1_000
            file.write(block)


def visits(path: Path, scale: float) -> None:
    """92 MB: 4 million visits of 500,000 Zipf-distributed users, with a page and a duration."""
    seeded = random.Random(2)
    users = seeded.sample(range(500_000), 500_000)
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(users) + 1)))
    with path.open("w") as file:
        for _ in range(int(400 * scale)):
            file.writelines(
                f"user{user:06}\t/p{seeded.randrange(1000):04}\t{seeded.randrange(10_000)}\n"
                for user in seeded.choices(users, cum_weights=weights, k=10_000)
            )


def orders(path: Path, scale: float) -> None:
    """66 MB of CSV: a million orders of 100,000 customers, a quarter with a quoted cell."""
    seeded = random.Random(3)
    pick, products = seeded.randrange, ["tea", "lamp, brass", "café table", "rope"]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "customer", "date", "product", "quantity", "cents", "status"])
        for number in range(int(1_000_000 * scale)):
            customer = f"customer{pick(int(100_000 * scale) + 1):06}"
            day = f"2025-{pick(1, 13):02}-{pick(1, 29):02}"
            product = f"{seeded.choice(products)} {pick(1000)}"
            status = "delivered" if pick(20) else "cancelled"
            writer.writerow([number, customer, day, product, pick(1, 9), pick(10**5), status])


def events(path: Path, scale: float) -> None:
    """150 MB of JSONL: a million nested events of 100,000 users."""
    seeded = random.Random(4)
    pick, tags = seeded.randrange, ["new", "sale", "mobile", "gift", "repeat"]
    with path.open("w") as file:
        for number in range(int(1_000_000 * scale)):
            event = {
                "at": 1_750_000_000 + number,
                "kind": seeded.choice(["view", "click", "purchase"]),
                "user": {"id": pick(int(100_000 * scale) + 1), "country": f"C{pick(50)}"},
                "path": f"/shop/items/{pick(10_000)}",
                "tags": seeded.sample(tags, pick(4)),
                "score": round(seeded.random(), 4),
            }
            file.write(json.dumps(event) + "\n")


WORKLOADS = {
    "wordcount": Workload("wordcount", words),
    "wordcount_batch": Workload("wordcount_batch", words),
    "sort": Workload("sort", records),
    "group": Workload("group", visits),
    "grep": Workload("grep", records),
    "tuples": Workload("tuples", visits),
    "small_files": Workload("wordcount", small_files),
    "csv": Workload("orders", orders),
    "jsonl": Workload("events", events),
    "sort_values": Workload("sort_values", visits),
    "steps": Workload("steps", visits),
}
