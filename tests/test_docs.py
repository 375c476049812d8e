"""The docs' examples run as they are printed, and their links lead somewhere."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import peermr
from tests.support.namespaces import needs_namespaces

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("[de]*/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"  # its blocks build on each other, so they run together
FILE_NAME = re.compile(r"# (\w+\.py)\n")
NOT_LOCAL = re.compile(r"--cluster|--engine spark|://")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def each(find, but=None):
    return [
        pytest.param(page, found, id=f"{page.relative_to(ROOT)}-{number}")
        for page in PAGES
        if page != but
        for number, found in enumerate(find(page))
    ]


def run_in_bash(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "XDG_STATE_HOME": str(folder / "state")}
    return subprocess.run(["bash", "-c", script], cwd=folder, env=env, capture_output=True)


def job_files(page):
    return [block for block in blocks(page, "python") if FILE_NAME.match(block)]


def programs(page):
    return [block for block in blocks(page, "python") if not FILE_NAME.match(block)]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    runs = [line for line in lines if re.match("peermr (run|stream) ", line)]
    return [line for line in runs if not NOT_LOCAL.search(line)]


@pytest.fixture
def folder(page, tmp_path):
    """Like the checkout's root, with the page's job files saved in it."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for block in job_files(page):
        (tmp_path / FILE_NAME.match(block)[1]).write_text(block)
    return tmp_path


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect() as cluster:
        yield cluster


@pytest.mark.parametrize(("page", "block"), each(job_files))
def test_job_file(block, folder, cluster):
    (folder / "in.txt").write_text("to be or not to be\n\n" + "that is the question " * 5)
    job = folder / FILE_NAME.match(block)[1]
    assert list(cluster.run(job, folder / "in.txt"))
    if tests := re.findall(r"^def (test_\w+)", block, re.M):
        names = runpy.run_path(str(job))
        for test in tests:
            names[test]()


@pytest.mark.parametrize(("page", "block"), each(programs, but=TUTORIAL))
def test_program(block, folder):
    (folder / "program.py").write_text(block)
    done = subprocess.run([sys.executable, "program.py"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout


@pytest.mark.parametrize(("page", "line"), each(commands, but=TUTORIAL))
def test_command(line, folder):
    done = run_in_bash(line, folder)
    assert done.returncode == 0, done.stderr
    assert done.stdout or list(folder.glob("*/_SUCCESS"))


@pytest.mark.parametrize("page", [TUTORIAL], ids=["tutorial"])
def test_the_tutorials_cells_print_what_it_shows(page, folder):
    (folder / "cells.py").write_text("".join(programs(page)))
    cells = run_in_bash("python cells.py", folder)
    assert cells.stdout.decode() == "".join(blocks(page, "text")), cells.stderr


@needs_namespaces
@pytest.mark.parametrize("page", [TUTORIAL], ids=["tutorial"])
def test_the_tutorials_commands_run_from_top_to_bottom(page, folder):
    # Only in a namespace does the killed node's port stay free of other tests' clusters.
    try:
        shell = run_in_bash("".join(["set -e\n", *blocks(page, "sh")]), folder)
    finally:
        run_in_bash("peermr cluster down", folder)
    assert shell.returncode == 0, shell.stderr
    assert b"\nthe same\n" in shell.stdout
    assert b"started 1 node" in shell.stderr  # the one that was killed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_source_files_that_a_page_names_exist(page):
    folders = ("node/peermr", "protocol/peermr_protocol", "examples", "scripts", "tests")
    files = [
        f"/{path.relative_to(ROOT)}" for name in folders for path in (ROOT / name).rglob("*.py")
    ]
    tops = {part for file in files for part in file.split("/")[:-1]}
    for path, top in re.findall(r"`((\w+)/[\w/]+\.py)\b", page.read_text()):
        if top in tops and page.name != "CHANGELOG.md":
            path = re.sub("^protocol/(?!peermr_protocol)", "peermr_protocol/", path)
            assert any(file.endswith(f"/{path}") for file in files), path
