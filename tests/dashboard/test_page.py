from playwright.sync_api import expect

from tests.dashboard.helpers import JOB_NAME, MARKUP, Dashboard, submit
from tests.support.nodes import ProcessCluster

QUIET_JOB = "def mapper(offset, line):\n    yield line, 1"


def test_a_browser_follows_a_job_through_a_failover_and_shows_markup_as_text(browser, tmp_path):
    with ProcessCluster(tmp_path) as cluster:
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
            sees("events", "None since the dashboard started")
            assert dashboard.key not in page.url

            submit(cluster.addresses, tmp_path / "waits", ["wait", "wait"])
            sees("job-title", JOB_NAME)
            sees("legend", "2 map attempts running")
            expect(page.locator("#logs pre")).to_have_text([MARKUP] * 2)
            sees("heat-caption", "No map has finished yet")

            first.kill()
            sees("coordinator", survivor.address)
            sees("events", f"{survivor.address} won term")
            expect(page.locator("#nodes li", has_text=first.address)).to_contain_text("lost")
            sees("legend", "1 lost")

            (tmp_path / "waits" / "gate").touch()
            sees("job-title", "succeeded")
            sees("legend", "1 retried")
            sees("legend", "2 map attempts finished")
            sees("logs", f"attempt 1, on {first.address}")
            sees("logs", f"attempt 2, on {survivor.address}")
            sees("counters", f"{MARKUP}2")
            sees("heat-caption", "Fullest: reduce-0")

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


def test_logs_say_what_is_missing_fill_in_and_belong_to_the_job_shown(browser, tmp_path):
    with ProcessCluster(tmp_path) as cluster:
        nodes = cluster.start(2)
        coordinator = cluster.coordinator()
        [away] = [node for node in nodes if node is not coordinator]
        with Dashboard(cluster.addresses) as dashboard:
            printer = submit(cluster.addresses, tmp_path / "prints", ["wait", "wait"])
            dashboard.wait_for(lambda state: state["job"]["maps"]["running"] == 2)
            (tmp_path / "prints" / "gate").touch()
            quiet = submit(cluster.addresses, tmp_path / "quiet", ["a"], QUIET_JOB)
            dashboard.wait_for(lambda s: {job["state"] for job in s["jobs"]} == {"succeeded"})
            away.kill()
            page = browser.new_page()
            page.goto(dashboard.link)
            page.locator(f"#jobs a[href='#job={printer}']").click()
            logs = page.locator("#logs")
            expect(logs).to_contain_text(f"missing until these nodes answer: {away.address}")
            expect(logs.locator("pre")).to_have_count(1)
            away.start()
            expect(logs.locator("pre")).to_have_count(2)
            expect(logs).not_to_contain_text("missing")

            away.freeze()
            page.locator(f"#jobs a[href='#job={quiet}']").click()
            expect(page.locator("#job-title")).to_contain_text(quiet)
            assert logs.locator("pre").count() == 0
            away.thaw()
            expect(logs).to_contain_text("No node has anything that the job printed")
