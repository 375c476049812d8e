import subprocess
import sys

HUNG_CALL = """
import asyncio, threading
from peermr.daemon.concurrency import Tasks, Threads

async def main():
    threads, tasks = Threads(2), Tasks()
    async def hang():
        await threads.run(threading.Event().wait)
    tasks.start(hang())
    await asyncio.sleep(0)
    print(await threads.run(str, "still served"))
    await tasks.close(60)

asyncio.run(main())
"""


def test_a_hung_call_blocks_neither_other_calls_nor_the_exit():
    result = subprocess.run([sys.executable, "-c", HUNG_CALL], capture_output=True, timeout=50)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"still served\n", b"")
