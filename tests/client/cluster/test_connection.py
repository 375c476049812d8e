import asyncio
import subprocess
import sys

import peermr


async def test_a_client_that_runs_many_jobs_has_its_next_connections_ready(monkeypatch):
    loop, dials = asyncio.get_running_loop(), []
    dial = loop.create_connection
    monkeypatch.setattr(loop, "create_connection", lambda *a, **k: dials.append(a) or dial(*a, **k))
    async with peermr.connect_async(slots=1) as cluster:
        for _ in range(2):
            await cluster.map(abs, [-1])
        connection = cluster._runner.connection
        await connection._dialling_ahead
        monkeypatch.setattr(connection, "expect_another_job", lambda coordinator: None)
        assert dials
        dials.clear()
        assert list(await cluster.map(abs, [-1])) == [1]
        assert not dials


def test_own_nodes_start_before_the_heavy_imports_and_end_if_those_fail():
    script = """if True:
        import sys, psutil, peermr

        class Interrupt:
            def find_spec(name, path, target=None):
                if name == "aiohttp":
                    print(len(psutil.Process().children()))
                    raise KeyboardInterrupt

        sys.meta_path.insert(0, Interrupt)
        try:
            peermr.connect()
        except KeyboardInterrupt:
            print(len(psutil.Process().children()))
        """
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"2", b"0"]
