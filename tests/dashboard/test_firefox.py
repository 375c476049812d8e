import asyncio

from tests.dashboard.firefox import firefox
from tests.dashboard.helpers import JOB_NAME, MARKUP, Dashboard, submit
from tests.support.nodes import ProcessCluster

COLOURS = """id => {
  const canvas = document.getElementById(id);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return new Set(new Uint32Array(data.buffer)).size;
}"""


async def test_firefox_follows_a_job_and_answers_clicks(tmp_path):
    async with firefox(tmp_path / "profile") as tab:
        with ProcessCluster(tmp_path) as cluster:
            (node,) = cluster.start(1, slots=2)
            with Dashboard(node.address) as dashboard:
                await tab.open(dashboard.link)
                await tab.sees("#no-job", "No jobs yet")
                job = await asyncio.to_thread(submit, node.address, tmp_path, ["wait", MARKUP])
                await tab.sees("#job-title", JOB_NAME)
                await tab.sees("#legend", "1 map attempt running")
                await tab.sees("#logs", MARKUP)
                assert await tab.evaluate("location.hash") == f"#job={job}"

                (tmp_path / "gate").touch()
                await tab.sees("#failure", "raise ValueError(key)")
                await tab.sees("#heat-caption", "2 × 2 regions")
                for canvas in ("timeline", "heat"):
                    assert await tab.evaluate(f"({COLOURS})('{canvas}')") > 3
                await tab.click("#failure button")
                await tab.sees("#logs", "that reduce-1 printed")

                await tab.resize(360, 640)
                await tab.sees("#job-title", "failed")
                assert await tab.evaluate("document.documentElement.scrollWidth") <= 360
                assert await tab.evaluate("window.hacked") is None
                assert tab.errors == []
