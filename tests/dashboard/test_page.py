from playwright.sync_api import expect

from tests.dashboard.helpers import JOB_NAME, MARKUP, Dashboard, chromium, submit
from tests.support.nodes import PATIENCE_SECONDS, ProcessCluster


def test_a_browser_follows_a_job_through_a_failover_and_shows_markup_as_text(tmp_path):
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with chromium() as browser, ProcessCluster(tmp_path) as cluster:
        nodes = cluster.start(2)
        first = cluster.coordinator()
        [survivor] = [node for node in nodes if node is not first]
        with Dashboard(first.address) as dashboard:
            page = browser.new_page()
            errors, requests = [], []
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", lambda message: errors.append(message.text))
            page.on("request", lambda request: requests.append(request.url))

            def sees(id, text):
                expect(page.locator(f"#{id}")).to_contain_text(text)

            page.goto(dashboard.link)
            sees("no-job", "No jobs yet")
            sees("coordinator", first.address)
            assert dashboard.key not in page.url

            submit(cluster.addresses, tmp_path / "waits", ["wait", "wait"])
            sees("job-title", JOB_NAME)
            sees("legend", "2 running")
            sees("logs", MARKUP)

            first.kill()
            sees("coordinator", survivor.address)
            sees("events", f"{survivor.address} won term")
            expect(page.locator("#nodes li", has_text=first.address)).to_contain_text("lost")
            sees("legend", "1 lost")

            (tmp_path / "waits" / "gate").touch()
            sees("job-title", "succeeded")
            sees("legend", "1 retried")
            sees("counters", f"{MARKUP}2")
            sees("heat-caption", "Fullest: reduce 0")

            page.reload()
            submit(survivor.address, tmp_path / "fails", [MARKUP])
            sees("job-title", "failed")
            sees("failure", "raise ValueError(key)")
            sees("failure", repr(MARKUP))
            page.locator("#jobs a", has_text="succeeded").click()
            sees("legend", "1 lost")

            assert page.evaluate("window.hacked") is None
            assert page.locator("#page script, #page img").count() == 0
            assert errors == []
            assert all(url.startswith(f"http://127.0.0.1:{dashboard.port}/") for url in requests)

            latecomer = browser.new_page()
            latecomer.goto(dashboard.link)
            expect(latecomer.locator("#banner")).to_contain_text("A link works once")
            expect(latecomer.locator("#page")).to_be_hidden()
