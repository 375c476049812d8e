"""Fetch the URL on each line of your file urls.txt, many at a time, and list the answers in order.

peermr run examples/fetch.py urls.txt
"""

import aiohttp

import peermr

CONCURRENCY = 50  # requests in flight in each task; --max-parallel limits the tasks
OUTPUT_FORMAT = "csv"


async def mapper_init():
    global session
    session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30))


async def mapper(offset, line):
    if not (url := line.strip()):
        return
    try:
        async with session.get(url) as response:
            size = sum([len(piece) async for piece in response.content.iter_any()])
        answer = {"status": response.status, "bytes": size, "error": None}
    except (aiohttp.ClientError, TimeoutError) as error:  # one dead server should not fail the job
        peermr.count("failed requests")
        answer = {"status": None, "bytes": None, "error": type(error).__name__}
    yield None, {"url": url, **answer}


async def mapper_final():
    await session.close()
