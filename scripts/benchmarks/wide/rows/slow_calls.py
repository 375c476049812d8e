"""Mappers with several calls in flight."""

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.rivals import timing
from scripts.benchmarks.wide.row import job_rows

ASYNC = """
import asyncio

CONCURRENCY = {concurrency}

async def mapper(offset, line):
    await asyncio.sleep({seconds})
    yield line, len(line)
"""
ASYNCIO = timing(
    """
    async def take(lines):
        for line in lines:
            pairs.extend([pair async for pair in job.mapper(0, line)])

    async def main():
        lines = iter(by_hand.lines())
        await asyncio.gather(*(take(lines) for _ in range(2 * job.CONCURRENCY)))

    pairs = []
    asyncio.run(main())
    write_lines(f"{key}\\t{value}" for key, value in pairs)
    """,
    "import asyncio, by_hand, job",
)
THREADS = """
import time

CONCURRENCY = 16

def mapper(offset, line):
    time.sleep(0.0001)
    return [(line, len(line))]
"""
THREAD_POOL = timing(
    """
    with ThreadPoolExecutor(2 * job.CONCURRENCY) as pool:
        results = pool.map(job.mapper, range(SIZE), by_hand.lines())
        write_lines(f"{key}\\t{value}" for pairs in results for key, value in pairs)
    """,
    "import by_hand, job\nfrom concurrent.futures import ThreadPoolExecutor",
)

ROWS = [
    *job_rows(
        "an async mapper",
        ASYNC.format(concurrency=32, seconds=0),
        data.text,
        (1_000, 100_000),
        {"asyncio": ASYNCIO},
    ),
    *job_rows(
        "an async mapper that waits",
        ASYNC.format(concurrency=500, seconds=0.02),
        data.text,
        (50_000,),
        {"asyncio": ASYNCIO},
    ),
    *job_rows("a mapper in threads", THREADS, data.text, (50_000,), {"threads": THREAD_POOL}),
]
