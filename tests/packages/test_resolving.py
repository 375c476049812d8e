"""From what a user writes to exact versions."""

import hashlib
import json
import os
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from peermr import Refused
from peermr.packages import resolving
from peermr.packages.entering import modules_in
from peermr.packages.index_settings import options_to_add
from peermr.packages.installers import shown
from peermr.packages.on_client import site_for
from peermr.packages.requirements import Requirements, of_job_file, read_requirements
from peermr.packages.resolving import resolve
from peermr_protocol.records.spec import Packages
from tests.packages.wheels import install, wheel

pytestmark = pytest.mark.usefixtures("own_index")

BLOCK = '# /// script\n# dependencies = [\n#   "fruit<2",  # why\n#\n# ]\n# ///\n'


def pins(given, modules=()):
    return resolve(read_requirements(given), modules).pins


def saved(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def installed_from(folder, name, version, origin, **options):
    install(folder, name, version, **options)
    (folder / f"{name}-{version}.dist-info" / "direct_url.json").write_text(json.dumps(origin))


@pytest.mark.parametrize(
    "text",
    [BLOCK, BLOCK.replace("\n", "\r\n"), f"\ufeff{BLOCK}", f'"""Doc."""\n\n{BLOCK}# more\nx = 1'],
)
def test_a_block_is_read_however_it_was_saved(text):
    assert of_job_file(saved("job.py", text)) == Requirements(("fruit<2",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BLOCK * 2, "has 2"),
        (BLOCK.removesuffix("# ///\n"), "must end in"),
        (BLOCK.replace("# ]", "#"), "not TOML"),
        ("# /// script\n# tool.uv.sources.a.workspace = true\n# ///\n", "one git, url, path"),
        ('# /// script\n# dependencies = "fruit"\n# ///\n', "a list of strings"),
    ],
)
def test_a_faulty_block_is_refused_with_its_file_and_cause(text, cause):
    with pytest.raises(Refused, match=f"job.py: .*{cause}"):
        of_job_file(saved("job.py", text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(encoding):
    file = saved("requirements.txt", "# ours\r\n\r\nfruit \\\r\n <2  # why\r\n", encoding)
    assert pins(file) == ("fruit==1.0",)


def test_the_versions_hold_for_every_platform_and_leave_peermr_out():
    found = pins(["basket", "peermr>=99"])
    assert found == ("basket==1.0", "fruit==1.0", "lid==1.0 ; sys_platform == 'darwin'")


def test_an_index_need_not_have_what_only_another_platform_needs(monkeypatch):
    wheel("index", "bar", "1.0", requires=["colours; sys_platform == 'win32'"])
    monkeypatch.setenv("UV_FIND_LINKS", "index")
    assert pins(["bar"]) == ("bar==1.0",)


def test_an_extra_of_peermrs_stands_for_its_packages():
    assert [pin.partition("==")[0] for pin in pins(["peermr[parquet]"])] == ["pyarrow"]
    assert resolve(read_requirements(["peermr"])) is None


def test_the_stronger_of_two_sources_decides_for_a_package():
    both = read_requirements(["Fruit==2.0"]).over(read_requirements(["fruit<2", "lid"]))
    assert resolve(both).pins == ("fruit==2.0", "lid==1.0")


def test_the_answer_is_kept_until_an_included_file_changes(monkeypatch):
    saved("requirements.txt", "-r more.txt\npeermr")
    saved("more.txt", "fruit<2")
    assert pins("requirements.txt") == ("fruit==1.0",)
    with monkeypatch.context() as patch:
        patch.delattr(resolving, "run_installer")
        assert pins("requirements.txt") == ("fruit==1.0",)
    saved("more.txt", "fruit<3")
    assert pins("requirements.txt") == ("fruit==2.0",)


def test_the_current_projects_settings_do_not_count():
    saved("pyproject.toml", '[tool.uv]\noverride-dependencies = ["fruit==2.0"]')
    assert pins(["fruit==1.0"]) == ("fruit==1.0",)


def test_a_blocks_own_index_and_sources_count():
    wheel("job/index", "rare", "1.0")
    path = wheel("job/dist", "lid", "7.0").absolute()
    block = f"""
        dependencies = ["rare", "lid", "fruit", "peermr"]
        [tool.uv]
        constraint-dependencies = ["fruit<2"]
        index = [{{ name = "ours", url = "index", format = "flat" }}]
        [tool.uv.sources]
        lid = {{ path = "dist/{path.name}" }}
        rare = {{ index = "ours" }}
        peermr = {{ git = "https://127.0.0.1:9/peermr" }}
    """
    lines = [f"# {line.strip()}" for line in f"/// script{block}///".splitlines()]
    found = resolve(of_job_file(saved("job/job.py", "\n".join(lines)))).pins
    expected = ["fruit==1.0", f"lid @ {path.as_uri()}", "rare==1.0"]
    assert [pin.partition("#")[0] for pin in found] == expected


def test_a_local_wheel_is_pinned_by_its_content():
    path = wheel("here", "mine", "1.0")
    (before,) = pins([str(path)])
    assert before.startswith(f"mine @ {path.absolute().as_uri()}#sha256=")
    with site_for(Packages((before,))) as site:
        assert modules_in(site) == {"mine"}
    wheel("here", "mine", "1.0", "CHANGED = True")
    assert pins([str(path)]) != (before,)


def test_the_clients_own_versions_count_if_they_satisfy_all(own_packages):
    install(own_packages, "fruit", "1.5")
    assert pins(["fruit"]) == ("fruit==1.5",)
    assert pins(["fruit", "lid"]) == ("fruit==2.0", "lid==1.0")  # the index has no 1.5


def test_uv_prefers_the_clients_own_versions(own_packages):
    install(own_packages, "fruit", "1.0")
    install(own_packages, "odd", "1.0ubuntu2")
    assert pins(["fruit", "lid"]) == ("fruit==1.0", "lid==1.0")


def test_a_client_that_has_all_needs_no_uv_unless_there_are_constraints(own_packages, monkeypatch):
    install(own_packages, "fruit", "1.5")
    monkeypatch.setattr(resolving, "uv_command", lambda verb: None)
    block = BLOCK.replace("# ]", '# "peermr"]\n# [tool.uv]\n# SETTING')
    for setting in ('sources.peermr.path = ".."', 'exclude-newer = "2025-01-01"'):
        job = saved("job.py", block.replace("SETTING", setting))
        assert resolve(of_job_file(job)).pins == ("fruit==1.5",)
    saved("more.txt", "fruit\npeermr")
    assert pins(saved("all.txt", "-i http://127.0.0.1:9\n-r more.txt")) == ("fruit==1.5",)
    saved("job.py", block.replace("SETTING", 'constraint-dependencies = ["fruit<1"]'))
    for file in ("job.py", saved("all.txt", "fruit\n-c more.txt")):
        with pytest.raises(Refused, match="it takes uv"):
            pins(file)


def test_the_clients_versions_hold_for_other_pythons(own_packages):
    here = f"3.{sys.version_info.minor}"
    needs = [f"fruit; python_version <= '{here}'", f"lid; python_version > '{here}'"]
    install(own_packages, "outer", "1.0", requires=needs)
    install(own_packages, "fruit", "1.5")
    found = list(map(Requirement, pins(["outer"])))
    for version, expected in [(here, "fruit"), ("3.30", "lid")]:
        python = {"python_version": version, "python_full_version": f"{version}.1"}
        names = {each.name for each in found if not each.marker or each.marker.evaluate(python)}
        assert names == {"outer", expected}


def test_a_build_takes_only_a_file_with_a_given_hash(wheels):
    right = hashlib.sha256((wheels / "fruit-1.0-py3-none-any.whl").read_bytes()).hexdigest()
    wrong = f"fruit==1.0 ; os_name != 'nt' \\\n  --hash=sha256:{'0' * 64}"
    with site_for(Packages(pins(saved("right.txt", f"{wrong} --hash sha256:{right}")))) as site:
        assert modules_in(site) == {"fruit"}
    packages = Packages(pins(saved("wrong.txt", wrong)))
    with pytest.raises(Refused, match="Hash mismatch"), site_for(packages):
        pass


def test_a_git_branch_is_looked_up_each_time(monkeypatch):
    for commit in ("a" * 40, "b" * 40):
        pin = f"forked @ git+https://localhost/x@{commit}"
        monkeypatch.setattr(resolving, "run_installer", lambda *_, pin=pin, **__: pin)
        assert pins(["forked @ git+https://localhost/x@main"]) == (pin,)


def test_client_gives_pandas_its_pyarrow():
    assert "pyarrow" in {pin.partition("==")[0] for pin in pins("client", ["pandas"])}


def test_uv_follows_pips_settings_if_it_has_none(monkeypatch):
    wheel("pips", "fruit", "0.5")
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.setenv(
        "PIP_CONFIG_FILE", saved("pip.conf", "[install]\nfind_links =\n pips\n gone")
    )
    assert pins(["fruit<2"]) == ("fruit==1.0",)
    monkeypatch.delenv("UV_FIND_LINKS")
    assert pins(["fruit<2"]) == ("fruit==0.5",)
    with site_for(Packages(("fruit==0.5",))) as site:
        assert modules_in(site) == {"fruit"}


def test_pip_follows_uvs_settings_if_it_has_none(monkeypatch, wheels):
    assert options_to_add(False, []) == []
    monkeypatch.delenv("PIP_FIND_LINKS")
    settings = 'index = [{ url = "http://localhost/a", default = true }]'
    monkeypatch.setenv("UV_CONFIG_FILE", saved("uv.toml", settings))
    monkeypatch.setenv("UV_INDEX", "ours=http://localhost/b")
    more = [f"--find-links {wheels.as_uri()}", "--extra-index-url http://localhost/b", "--no-index"]
    assert options_to_add(False, []) == [*more, "--index-url http://localhost/a"]
    assert options_to_add(False, ["-i http://localhost/c"]) == more


def test_client_takes_what_the_imports_need_and_no_more(own_packages):
    needs = ["inner[fast]", "never; extra == 'all'", "lid; sys_platform == 'darwin'"]
    install(own_packages, "outer-dist", "1.0+cpu", requires=needs, files={"outer.py": ""})
    install(own_packages, "inner", "3", requires=["ns-a; extra == 'fast'", "ns-b; extra == 'x'"])
    install(own_packages, "never", "1")
    for name in "abc":
        install(own_packages, f"ns-{name}", "1", files={f"ns/{name}/__init__.py": ""})
    editable = {"url": "file:///mine", "dir_info": {"editable": True}}
    installed_from(own_packages, "mine", "1", editable, files={"mine.pth": ""})
    git = {"url": "https://me:hunter22@localhost/x", "vcs_info": {"vcs": "git", "commit_id": "ab"}}
    installed_from(own_packages, "forked", "1", git, requires=["mine"])
    found = pins("client", ["outer.f", "ns.c.g", "mine", "forked", "absent"])
    assert {pin.partition(" ; ")[0] for pin in found} == {
        *("outer-dist==1.0+cpu", "inner==3", "ns-a==1", "ns-c==1", "lid==1.0"),
        "forked @ git+https://localhost/x@ab",
    }
    assert [pin for pin in found if " ; " in pin and "darwin" in pin] == [found[-1]]


def test_client_notices_another_commit_of_the_same_version(own_packages):
    for number, commit in enumerate(["ab", "cd"]):
        git = {"url": "https://localhost/x", "vcs_info": {"vcs": "git", "commit_id": commit}}
        installed_from(own_packages, "forked", "1", git)
        os.utime(own_packages / "forked-1.dist-info", (number, number))  # an installer remakes it
        assert pins("client", ["forked"]) == (f"forked @ git+https://localhost/x@{commit}",)


def test_client_goes_with_packages_that_the_client_lacks(own_packages):
    install(own_packages, "fruit", "1.0")
    assert pins(["client", "lid"], ["fruit"]) == ("fruit==1.0", "lid==1.0")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["basket", "fruit==2.0"], r"uv says: .*basket.* on fruit<2"),
        (["fruit=1"], "fruit=1"),
        ("fruit==1", r"names no file.*'fruit==1'"),
        ({"fruit": 1}, "a list of strings"),
    ],
)
def test_what_cannot_be_resolved_is_refused_with_the_cause(given, cause):
    with pytest.raises(Refused, match=cause):
        pins(given)


def test_a_block_may_require_another_python():
    with pytest.raises(Refused, match=r"requires Python <3, and this is Python 3\."):
        resolve(Requirements(python="<3"))


@pytest.mark.parametrize(
    "url", ["me:hunter22@127.0.0.1:9/simple", "hunter22@127.0.0.1:9", "127.0.0.1:9/hunter22/simple"]
)
def test_no_refusal_shows_credentials(monkeypatch, url):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{url}")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.delenv("UV_OFFLINE")
    for given in (["absent"], [f"absent @ http://{url} junk"]):
        with pytest.raises(Refused, match=r"127\.0\.0\.1:9") as refusal:
            pins(given)
        assert "hunter22" not in str(refusal.value)


def test_a_password_may_hold_a_slash_and_a_commit_is_none():
    assert shown("at https://me:hun/ter@host/simple.") == "at https://host"
    assert shown("git+https://host:8443/x@ab") == "git+https://host:8443"
