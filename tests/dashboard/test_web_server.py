import os
import socket

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from peermr.dashboard.access import metrics_secret
from peermr.dashboard.web_server import serve_dashboard
from peermr.errors import ClusterUnreachable, Refused
from peermr.net.token import load_token
from tests.dashboard.helpers import JOB_NAME, MARKUP, Dashboard, submit
from tests.support.nodes import ProcessCluster, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start(1, slots=2)
        yield cluster


@pytest.fixture(scope="module")
def dashboard(cluster):
    with Dashboard(cluster.addresses) as dashboard:
        yield dashboard


@pytest.fixture(scope="module")
def job(cluster, dashboard, tmp_path_factory):
    job = submit(cluster.addresses, tmp_path_factory.mktemp("job"), ["a", "b", "a"])
    dashboard.wait_for(lambda state: state["job"]["state"] == "succeeded", job=job)
    return job


def scrape(dashboard):
    text = dashboard.request("/metrics", dashboard.metrics_secret).text
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_it_listens_on_loopback_only(dashboard):
    sockets = psutil.Process(dashboard.process.pid).net_connections()
    listening = [tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", dashboard.port)]


def test_a_link_works_once_and_is_followed_by_another(dashboard):
    used = dashboard.key
    first = dashboard.request("/api/session", used, "POST")
    assert first.status == 200
    assert "Set-Cookie" not in first.headers
    dashboard.read_link()
    assert dashboard.key != used
    assert dashboard.request("/api/session", used, "POST").status == 401


@pytest.mark.parametrize(
    ("method", "path", "opener"),
    [
        ("POST", "/api/session", "key"),
        ("GET", "/api/state", "session"),
        ("GET", "/api/logs", "session"),
        ("GET", "/metrics", "metrics_secret"),
    ],
)
def test_each_route_takes_only_its_own_secret(dashboard, method, path, opener):
    others = [getattr(dashboard, n) for n in ("session", "key", "metrics_secret") if n != opener]
    for secret in [None, "", "é", load_token(), *others]:
        assert dashboard.request(path, secret, method).status == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_whatever_it_knows(dashboard, headers):
    assert dashboard.request("/", **headers).status == 403
    assert dashboard.request("/api/state", dashboard.session, **headers).status == 403
    assert dashboard.request("/api/session", dashboard.key, "POST", **headers).status == 403
    assert dashboard.request("/metrics", dashboard.metrics_secret, **headers).status == 403


def test_a_tunnel_may_end_at_another_port(dashboard):
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert dashboard.request("/api/state", dashboard.session, **headers).status == 200


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/", 200),
        ("/static/main.js", 200),
        ("/static/..%2Fserver.py", 404),
        ("/api/state?job=unknown", 200),
        ("/api/state?revision=x", 400),
        ("/api/logs?job=..", 404),
    ],
)
def test_every_answer_has_a_strict_policy(dashboard, path, status):
    response = dashboard.request(path, dashboard.session)
    assert response.status == status
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_attempts_are_sent_once(dashboard, job):
    def has_all(state):
        return sum(bar[4] == "won" for bar in state["history"]["bars"]) == 5

    history = dashboard.wait_for(has_all, job=job)["history"]
    assert {bar[1] for bar in history["bars"]} == {
        *(f"map-{index}" for index in range(3)),
        *(f"reduce-{index}" for index in range(2)),
    }
    [heat] = history["heat"]
    assert [[size > 0 for size in row] for row in heat["cells"]] == [[False, True]] * 3
    assert dashboard.get("state", job=job, revision=history["revision"])["history"]["bars"] == []


def test_logs_of_a_job_and_of_one_task(dashboard, job):
    assert {log["task"] for log in dashboard.get("logs", job=job)["logs"]} == {
        f"map-{index}" for index in range(3)
    }
    logs = dashboard.get("logs", job=job, task="map-1")["logs"]
    assert {(log["task"], log["text"]) for log in logs} == {("map-1", MARKUP + "\n")}


def test_metrics_describe_nodes_and_jobs(cluster, dashboard, job):
    metrics = scrape(dashboard)
    node = cluster.nodes[0].address
    assert metrics["peermr_up",] == metrics["peermr_node_coordinator", node] == 1
    assert metrics["peermr_node_slots", node] == 2
    assert metrics["peermr_jobs", "succeeded"] == 1
    assert metrics["peermr_job_info", job, JOB_NAME, "succeeded"] == 1
    assert metrics["peermr_job_tasks", job, "map", "done"] == 3
    assert metrics["peermr_job_records", job, "output"] == 2
    assert metrics["peermr_job_counter", job, MARKUP] == 3


def test_the_metrics_secret_depends_on_the_token_alone(dashboard):
    assert dashboard.metrics_secret == metrics_secret(load_token())
    assert dashboard.metrics_secret != metrics_secret(os.urandom(24).hex())
    assert load_token() not in dashboard.metrics_secret


def test_it_outlives_the_whole_cluster(cluster, dashboard, job):
    cluster.nodes[0].kill()
    state = dashboard.wait_for(lambda state: state["problem"], job=job)
    assert state["job"]["state"] == "succeeded"
    assert scrape(dashboard) == {("peermr_up",): 0}

    cluster.nodes[0].start()
    wait_until(lambda: scrape(dashboard)["peermr_up",], "the dashboard to find the node again")
    later = dashboard.get("state", job=job)
    assert [event["kind"] for event in later["events"]] == ["lost", "joined", "elected"]
    assert len(later["history"]["bars"]) >= 5


async def test_a_busy_port_is_refused(cluster, dashboard):
    with pytest.raises(Refused, match=f"{dashboard.port}: address already in use"):
        await serve_dashboard([cluster.addresses], load_token(), dashboard.port, print)


async def test_no_link_is_announced_without_a_cluster():
    lines = []
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(ClusterUnreachable, match="connection refused"):
            await serve_dashboard([address], load_token(), 0, lines.append)
    assert lines == []
