"""The page on the near side of a real `ssh -L`."""

import subprocess
from contextlib import contextmanager

import psutil
from playwright.sync_api import expect

from tests.dashboard.helpers import MARKUP, Dashboard, submit
from tests.launch.sshd import Sshd, needs_ssh
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import ProcessCluster, wait_until

pytestmark = [needs_namespaces, needs_ssh]

NEAR_PORT = 7481  # free in the tests' namespace, and below those that the dashboard may be given


@contextmanager
def tunnel(sshd, far_port):
    forward = f"127.0.0.1:{NEAR_PORT}:127.0.0.1:{far_port}"
    with subprocess.Popen(["ssh", "-F", sshd.config, "-N", "-L", forward, "Lab"]) as ssh:
        try:
            sockets = psutil.Process(ssh.pid).net_connections
            wait_until(lambda: any(each.laddr.port == NEAR_PORT for each in sockets()), "ssh")
            yield
        finally:
            ssh.terminate()


def test_a_reader_signs_in_at_another_port_and_outlasts_a_broken_tunnel(browser, tmp_path):
    (home := tmp_path / "home").mkdir()
    with ProcessCluster(tmp_path) as cluster, Sshd(tmp_path, home) as sshd:
        (node,) = cluster.start(1, slots=2)
        with Dashboard(node.address) as dashboard:
            job = submit(node.address, tmp_path / "job", ["wait", "a"])
            page = browser.new_page()
            with tunnel(sshd, dashboard.port):
                page.goto(f"http://127.0.0.1:{NEAR_PORT}/#key={dashboard.key}")
                expect(page.locator("#job-title")).to_contain_text(job)
                expect(page.locator("#logs pre")).to_have_text([MARKUP] * 2)
                page.locator("#log-task").fill("map-1")
                expect(page.locator("#logs p")).to_have_text(
                    [f"map-1, attempt 1, on {node.address}"]
                )
            expect(page.locator("#banner")).to_contain_text("its tunnel open?")
            (tmp_path / "job" / "gate").touch()
            with tunnel(sshd, dashboard.port):
                expect(page.locator("#job-title")).to_contain_text("succeeded")
                expect(page.locator("#banner")).to_be_hidden()
