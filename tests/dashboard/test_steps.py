"""What the page says of a job's steps, its time left, and what sets it apart from other runs."""

import re
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import peermr
from tests.dashboard.helpers import MARKUP, Dashboard, submit
from tests.support.nodes import ProcessCluster

# One task of the second step waits, so the job stands in the middle of that step.
THREE_STEPS = """
import os, time, peermr

def spread(offset, line):
    time.sleep(0.3)
    yield from ((number, 1) for number in range(10))

def add(key, values):
    yield key, sum(values)

def wait(key, values):
    while key == 0 and not os.path.exists(peermr.task().params["gate"]):
        time.sleep(0.02)
    yield key % 5, 1

STEPS = [
    peermr.Step(mapper=spread, reducer=add), peermr.Step(reducer=wait), peermr.Step(reducer=add)
]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, browser):
    with ProcessCluster(tmp_path_factory.mktemp("steps")) as cluster:
        (node,) = cluster.start(1, slots=2)
        with Dashboard(node.address) as dashboard, peermr.connect(node.address) as client:
            page, errors = browser.new_page(), []
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(dashboard.link)
            expect(page.locator("#no-job")).to_be_visible()
            yield SimpleNamespace(**locals())
            assert errors == []


def open_job(page, job):
    page.locator(f"#jobs a[href='#job={job}']").click()
    expect(page.locator("#job-title")).to_contain_text(job)


def test_each_step_has_its_own_progress_and_the_job_its_time_left(site, tmp_path):
    page = site.page
    job = submit(site.node.address, tmp_path, list("abcd"), THREE_STEPS)
    open_job(page, job)
    expect(page.locator("#steps li")).to_have_text(
        [
            re.compile(r"Step 1 4 maps, 2 reducers, 10 records out, [\d.]+ m?s"),
            re.compile(r"Step 2 \d maps?, 1 of 2 reducers, \d records? out, [\d.]+ m?s"),
            re.compile(r"Step 3 \d maps?, 2 reducers, not begun"),
        ]
    )
    expect(page.locator("#steps .meter span").nth(1)).not_to_have_css("width", "0px")
    widths = "bars => bars.map(bar => parseFloat(bar.style.width))"
    first, second, third = page.locator("#steps .meter span").evaluate_all(widths)
    assert first == 100 > second > third == 0
    for place in ("#figures", "#jobs"):
        expect(page.locator(place)).to_contain_text(re.compile(r"about \d+ \w+ left"))
    metrics = site.dashboard.request("/metrics", site.dashboard.metrics_secret).text
    assert f'peermr_job_step_records{{job_id="{job}",step="1"}} 10.0' in metrics
    assert f'peermr_job_seconds_left{{job_id="{job}"}}' in metrics

    timeline = page.locator("#timeline")
    timeline.hover(position={"x": timeline.bounding_box()["width"] - 3, "y": 30})
    expect(page.locator("#tooltip")).to_have_text("Step 2")

    (tmp_path / "gate").touch()
    expect(page.locator("#steps li").last).to_contain_text("5 records out")
    expect(page.locator("#figures")).not_to_contain_text("left")


def test_a_long_list_of_steps_shows_the_one_that_the_job_is_at(site, tmp_path):
    job = "import peermr\nSTEPS = [peermr.Step(mapper=lambda key, value: [(key, value)])] * 12"
    open_job(site.page, submit(site.node.address, tmp_path, ["a"], job, None))
    expect(site.page.locator("#job-title")).to_contain_text("step 12 of 12")
    expect(site.page.locator("#steps li").last).to_be_in_viewport()


def test_a_dataset_is_shown_by_its_operations_and_a_run_by_its_settings(site, tmp_path):
    page = site.page
    (tmp_path / "a.csv").write_text("id,city\n1,x\n2,x\n")
    rows = site.client.read(tmp_path / "a.csv")
    counts = rows.join(rows.select("id"), on="id").group_by("city").aggregate(n="count")
    options = {"params": {"top": 20, "name": MARKUP, "pwd": "swordfish"}, "env": {"K": "swordfish"}}
    job = counts.write(tmp_path / "counts.csv", detach=True, **options).id
    open_job(page, job)
    expect(page.locator("#job-title")).to_contain_text("succeeded")
    expect(page.locator("#steps")).to_contain_text(re.compile(r"join.*group_by"))
    expect(page.locator("#settings dd")).to_contain_text(
        [
            time.strftime("%Y"),
            f"{tmp_path}/a.csv",
            f"{tmp_path}/counts.csv",
            f"top=20 name={MARKUP} pwd=<hidden>",
        ]
    )
    expect(page.locator("#jobs a").first).to_contain_text("a.csv → counts.csv top=20")
    assert "swordfish" not in page.content()
    assert page.locator("#page script, #page img").count() == 0
