"""The page under a reader's hands, while three jobs run."""

import re
import time
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

import peermr
from tests.dashboard.helpers import MARKUP, Dashboard, Tunnel, submit
from tests.support.nodes import ProcessCluster, wait_until

# Its tasks keep ending and printing, so every refresh changes the page.
TICKING = """
import time

def mapper(offset, line):
    for tick in range(6000 if line == "long" else 5):
        print(f"\\x1b[32mtick\\x1b[0m {tick}", flush=True)
        time.sleep(0.1)
    yield line, 1
"""

LOWEST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (color) => {
    canvas.fillStyle = color;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return Math.min(...["running", "succeeded", "failed", "cancelled", "lost"].map((tone) => {
    const badge = Object.assign(document.createElement("span"), { className: `badge ${tone}` });
    document.body.append(badge);
    const { color, backgroundColor } = getComputedStyle(badge);
    const ratio = luminance(color) / luminance(backgroundColor);
    badge.remove();
    return Math.max(ratio, 1 / ratio);
  }));
}"""

# How many colours the fullest cell of the shuffle grid takes, over many sizes.
FULLEST_COLOURS = """async () => {
  const { showHeat } = await import("/static/heat.js");
  const canvas = document.getElementById("heat");
  const colours = new Set();
  for (let bytes = 2; bytes < 100; bytes++) {
    const heat = { step: 0, maps: 2, reducers: 1, cells: [[1], [bytes]] };
    showHeat({ id: "job", steps: 1, by_step: [] }, [heat]);
    colours.add(canvas.getContext("2d").getImageData(200, 150, 1, 1).data.join());
  }
  return colours.size;
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, browser):
    folder = tmp_path_factory.mktemp("controls")
    with ProcessCluster(folder) as cluster:
        (node,) = cluster.start(1, slots=8, memory_bytes=8 * 10**9, gpus=["0", "1"])
        with Dashboard(node.address) as dashboard, Tunnel(dashboard.port) as tunnel:
            failed = submit(node.address, folder / "failed", [MARKUP])
            lines = ["long", *["short"] * 600]
            jobs = [
                submit(node.address, folder / n, lines, TICKING, None, max_parallel=2)
                for n in "abc"
            ]
            page, errors = browser.new_page(viewport={"width": 1280, "height": 720}), []
            page.on("pageerror", lambda error: errors.append(error))
            url = f"http://127.0.0.1:{tunnel.port}/"
            page.goto(f"{url}#key={dashboard.key}")
            expect(page.locator("#jobs a")).to_have_count(4)
            yield SimpleNamespace(**locals())
            assert errors == []


@pytest.fixture
def page(site):
    """At the top of the first running job, freshly loaded."""
    site.page.set_viewport_size({"width": 1280, "height": 720})
    site.page.goto("about:blank")
    site.page.goto(f"{site.url}#job={site.jobs[0]}")
    shows(site.page, site.jobs[0])
    return site.page


def shows(page, job):
    expect(page.locator("#job-title")).to_contain_text(job)
    assert page.evaluate("location.hash") == f"#job={job}"


def link_to(page, job):
    return page.locator(f"#jobs a[href='#job={job}']")


def await_changes(page, selector, count=2):
    markup = page.locator(selector).inner_html  # the text may stand still while a meter moves
    for _ in range(count):
        before = markup()
        wait_until(lambda before=before: markup() != before, selector, poll_seconds=0.1)


def tab_to(page, selector):
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}")


def test_every_held_click_opens_its_job(site, page):
    boxes = [link_to(page, job).bounding_box() for job in site.jobs]
    for number in range(1, 41):
        box = boxes[number % 3]
        page.mouse.click(box["x"] + 30, box["y"] + 15 + number % 2 * 20, delay=100)
        assert page.evaluate("location.hash") == f"#job={site.jobs[number % 3]}"
    shows(page, site.jobs[40 % 3])


def test_focus_and_a_selection_outlast_refreshes(site, page):
    tab_to(page, f"a[href='#job={site.jobs[1]}']")
    log = page.locator("#logs pre").first
    expect(log).to_contain_text("tick 0\ntick 1")  # and so without colour codes
    log.evaluate("pre => getSelection().setBaseAndExtent(pre.firstChild, 0, pre.firstChild, 6)")
    await_changes(page, "#jobs")
    await_changes(page, "#logs > :first-child", 1)
    assert page.evaluate("getSelection().toString()") == "tick 0"
    expect(link_to(page, site.jobs[1])).to_be_focused()


def test_focus_stays_on_a_job_that_moves_in_the_list(site, page, tmp_path):
    job = submit(site.node.address, tmp_path, ["wait"])
    link_to(page, job).focus()
    (tmp_path / "gate").touch()
    expect(page.locator("#jobs a").nth(3)).to_contain_text("succeeded")
    assert page.evaluate("document.activeElement.hash") == f"#job={job}"


def test_every_control_works_by_keyboard(site, page):
    press = page.keyboard.press
    tab_to(page, f"a[href='#job={site.failed}']")
    press("Enter")
    shows(page, site.failed)
    tab_to(page, "#errors summary")
    press("Enter")
    tab_to(page, "#errors button")
    press("Enter")
    expect(page.locator("#log-task")).to_have_value("reduce-1")

    tab_to(page, "#timeline")
    press("ArrowRight")
    expect(page.locator("#timeline-choice")).to_contain_text("map-0; finished")
    press("Enter")
    expect(page.locator("#log-task")).to_have_value("map-0")
    whole = page.locator("#timeline").evaluate("canvas => canvas.toDataURL()")
    for key, is_whole in [("+", False), ("-", True)]:
        press(key)
        assert (page.locator("#timeline").evaluate("c => c.toDataURL()") == whole) == is_whole

    tab_to(page, "#log-task")
    page.keyboard.type("map-9")
    expect(page.locator("#logs")).to_contain_text("No node has anything that map-9 printed")


def test_a_double_click_on_a_bar_zooms_out_and_a_single_one_opens_its_log(page):
    def zoom_in():
        page.mouse.move(x - 100, y)
        page.mouse.down()
        page.mouse.move(x + 100, y)
        page.mouse.up()
        expect(page.locator("#timeline-hint")).to_contain_text("Double-click")

    expect(page.locator("#legend")).to_contain_text("running")
    box = page.locator("#timeline").bounding_box()
    x, y = box["x"] + box["width"] * 0.7, box["y"] + 35  # on the long task, in the first lane
    zoom_in()
    page.mouse.dblclick(x, y, delay=60)
    expect(page.locator("#timeline-hint")).to_contain_text("Drag to zoom")
    await_changes(page, "#figures", 3)
    expect(page.locator("#log-task")).to_have_value("")
    zoom_in()
    page.mouse.click(x, y)
    expect(page.locator("#log-task")).to_have_value(re.compile(r"map-\d+"))


def test_the_address_names_the_job_on_the_screen(site, page, tmp_path):
    page.goto(site.url)
    shows(page, site.jobs[-1])
    newer = submit(site.node.address, tmp_path, ["wait"])
    expect(link_to(page, newer)).to_be_visible()
    shows(page, site.jobs[-1])
    link_to(page, newer).click()
    shows(page, newer)
    page.go_back()
    shows(page, site.jobs[-1])

    page.goto(site.url)
    shows(page, newer)
    (tmp_path / "gate").touch()
    shows(page, site.jobs[-1])  # nobody had chosen the job that ended
    page.go_back()
    shows(page, newer)
    await_changes(page, "#jobs")
    shows(page, newer)


def test_a_job_that_fails_while_it_is_watched_stays(site, page, tmp_path):
    job = submit(site.node.address, tmp_path, ["wait", MARKUP])
    expect(link_to(page, job)).to_be_visible()
    page.goto("about:blank")
    page.goto(site.url)
    shows(page, job)
    (tmp_path / "gate").touch()
    expect(page.locator("#failure")).to_contain_text("ValueError")
    await_changes(page, "#jobs")
    shows(page, job)


def test_the_link_to_a_job_outlasts_signing_in(site, browser):
    site.dashboard.read_link()
    stranger = browser.new_page()
    stranger.goto(f"{site.url}#job={site.failed}")
    expect(stranger.locator("#banner")).to_contain_text("A link works once")
    stranger.goto(f"{site.url}#key={site.dashboard.key}")
    shows(stranger, site.failed)
    stranger.close()


def test_a_running_log_follows_its_end_until_the_reader_scrolls_away(page):
    logs = page.locator("#logs")
    below = "logs => logs.scrollHeight - logs.scrollTop - logs.clientHeight"
    page.locator("#log-task").fill("map-0")
    expect(logs.locator("pre")).to_have_count(1)
    expect(logs).to_contain_text("tick 30")
    assert logs.evaluate(below) < 2
    logs.evaluate("logs => logs.scrollTop = 10")
    await_changes(page, "#logs", 1)
    assert logs.evaluate("logs => logs.scrollTop") == 10


def test_a_tooltip_goes_with_its_job(site, page):
    expect(page.locator("#legend")).to_contain_text("running")
    width = page.locator("#timeline").bounding_box()["width"]
    page.locator("#timeline").hover(position={"x": width * 0.9, "y": 35})
    expect(page.locator("#tooltip")).to_contain_text("map-")
    page.evaluate("location.hash = 'job=unknown'")
    expect(page.locator("#no-job")).to_be_visible()
    expect(page.locator("#tooltip")).to_be_hidden()


def test_an_offset_can_be_copied_into_a_command(site, page, tmp_path):
    job = "def mapper(offset, line):\n    yield int(line), 1"
    job = submit(site.node.address, tmp_path, ["1\n" * 1000 + "x"], job, None)
    link_to(page, job).click()
    expect(page.locator("#failure .facts")).to_contain_text("offset 2000")


def test_calls_show_with_what_they_leave_free(site, page, tmp_path):
    def wait(gate):
        while not gate.exists():
            time.sleep(0.02)

    room = page.locator("#nodes .room div:not(.meter)")
    expect(room).to_have_text([re.compile(r"\d of 8 slots"), "8.0 GB", "2 of 2 GPUs"])
    with (
        peermr.connect(site.node.address) as client,
        client.executor(gpus=1, task_memory=3 * 10**9) as executor,
    ):
        try:
            executor.submit(wait, tmp_path / "gate")
            expect(page.locator("#calls")).to_contain_text("0 done, 1 running on 1 slot")
            expect(page.locator("#calls b")).to_contain_text("task_memory='2.79G', gpus=1")
            expect(room).to_contain_text(["slots", "5.0 GB", "1 of 2 GPUs"])
        finally:
            (tmp_path / "gate").touch()
        expect(page.locator("#calls")).to_contain_text(re.compile("1 done$"))
    expect(page.locator("#calls-section")).to_be_hidden()


def test_a_chosen_job_comes_into_view_on_a_phone(site, page):
    page.set_viewport_size({"width": 375, "height": 667})
    link_to(page, site.jobs[1]).click()
    shows(page, site.jobs[1])
    expect(page.locator("#job-title")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_badges_are_easy_to_read(page, scheme):
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def test_the_fullest_cell_has_the_full_colour_whatever_its_size(page):
    assert page.evaluate(FULLEST_COLOURS) == 1


def test_builds_show_and_so_do_maps_whose_sizes_went_with_a_coordinator(site, page):
    def alter(route):
        state = route.fetch().json()
        state["nodes"][0]["builds"] = 2
        state["job"] |= {"building": [site.node.address], "reduces": {"total": 1}}
        state["job"]["maps"]["done"] = 1
        route.fulfill(json=state)

    page.route("**/api/state?*", alter)
    try:
        expect(page.locator("#nodes")).to_contain_text("Building 2 environments")
        expect(page.locator("#notes")).to_contain_text(f"its environment on {site.node.address}")
        expect(page.locator("#heat-caption")).to_contain_text("knows the size of no region")
    finally:
        page.unroute_all(behavior="wait")


def test_a_node_shows_its_pid(site, page):
    expect(page.locator("#nodes")).to_contain_text(f"pid {site.node.pid}")


def test_skipped_records_are_shown_as_the_command_shows_them(site, page, tmp_path):
    job = "def mapper(offset, line):\n    yield int(line), 1"
    job = submit(site.node.address, tmp_path, ["1", "x"], job, None, skip_bad_records=5)
    expect(link_to(page, job).locator(".badge")).to_have_text(["1 skipped", "succeeded"])
    link_to(page, job).click()
    expect(page.locator("#left-out")).to_contain_text(
        f"Skipped 1 bad record{tmp_path}/in/1, offset 0: ValueError: invalid literal"
    )


def test_a_reducer_with_few_bytes_and_many_slow_values_is_named_with_its_key(site, page, tmp_path):
    slow = """
import time

def mapper(offset, line):
    yield from ((key, 1) for key in [0, 1, 2] * 5 + [2] * 245)

def partitioner(key, reducers):
    return key

def reducer(key, values):
    yield key, sum(time.sleep(0.01) or value for value in values)
"""
    link_to(page, submit(site.node.address, tmp_path, ["a"], slow, 3)).click()
    expect(page.locator("#notes")).to_contain_text(re.compile(r"reduce-2 .*250 values.* key 2"))


def test_a_hot_reducer_is_named_while_it_runs(site, page, tmp_path):
    hot = """
import os, time, peermr

def mapper(offset, line):
    yield from ((key, "small") for key in range(200))
    yield from ((51, os.urandom(100_000)) for _ in range(20))

def partitioner(key, reducers):
    return key

def reducer(key, values):
    while key == 51 and not os.path.exists(peermr.task().params["gate"]):
        print("hot", flush=True)
        time.sleep(1)
    yield key, 1
"""
    job = submit(site.node.address, tmp_path, ["a"], hot, 200)
    link_to(page, job).click()
    expect(page.locator("#notes")).to_contain_text("Skew: reduce-51 received 2.0")
    expect(page.locator("#heat-caption")).to_contain_text("Fullest: reduce-51, 2.0")
    page.locator("#log-task").fill("reduce-51")
    expect(page.locator("#logs pre").first).to_contain_text("hot")
    with peermr.connect(site.node.address) as client:
        assert client.job(job).status().state == "running"
        client.job(job).cancel()


@pytest.mark.parametrize("stalled", ["tunnel", "dashboard", "cluster"])
def test_a_stall_shows_wherever_one_looks_and_the_page_recovers(site, page, stalled):
    process = psutil.Process((site.node if stalled == "cluster" else site.dashboard.process).pid)
    page.set_viewport_size({"width": 360, "height": 640})
    page.locator("#logs-section").scroll_into_view_if_needed()
    expect(page.locator("header")).not_to_be_in_viewport()
    try:
        site.tunnel.is_stalled = stalled == "tunnel"
        if stalled != "tunnel":
            process.suspend()
        expect(page.locator("#banner")).to_be_in_viewport()
        expect(page.locator("#banner")).to_contain_text("This is the cluster as of")
        expect(page).to_have_title("Not live: peermr")
        assert page.locator("#banner").bounding_box()["height"] < 64
    finally:
        site.tunnel.is_stalled = False
        process.resume()
    expect(page.locator("#banner")).to_be_hidden()
    await_changes(page, "#jobs", 1)
