"""A client that has only peermr: importing a job file, `--sequential`, `stream` and results."""

import os
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import peermr
from peermr.client.planning import pack, plan_job
from peermr.job.sharing.shared import share
from peermr.job.sharing.stored import collecting
from peermr.job.travel import libraries
from peermr.packages.cache import cache_folder
from peermr.packages.job_indexes import index_options_for
from tests.packages.conftest import FRUIT
from tests.packages.wheels import install, wheel
from tests.support import command

pytestmark = pytest.mark.usefixtures("own_index")

JOB = """\
# /// script
# dependencies = ["{}"]
# ///
import {} as package

AT_IMPORT = package.VERSION

def mapper(key, value):
    yield AT_IMPORT, 1
"""


@pytest.fixture
def on_bare(bare):
    def run(*arguments, program=("-m", "peermr"), has_uv=True, **options):
        variables, program = bare.variables(has_uv=has_uv), [bare.executable, "-P", *program]
        return command.peermr(*arguments, program=program, env=variables, **options)

    return run


def spec_of(job, *inputs, **options):
    return planned(job, *inputs, **options).draft


def planned(job, *inputs, output="out", **options):
    options = {"output": output, **options} | ({} if inputs else {"range": 1})
    with collecting():
        return plan_job(pack(job, options, inputs), inputs, output, options)


def test_the_client_and_its_own_nodes_build_once_between_them(on_bare):
    command.write("job.py", JOB.format("fruit<2", "fruit"))
    first = on_bare("run", "job.py", "--range", 1, "--nodes", 2)
    assert (first.stdout, "building the job's environment" in first.stderr) == ("1.0\t1\n", True)
    assert len(list(cache_folder().glob("*/site-packages"))) == 1
    again = on_bare("run", "job.py", "--range", 1, "--sequential", has_uv=False)
    assert (again.stdout, "building" in again.stderr) == ("1.0\t1\n", False)


def test_a_jobs_own_index_serves_this_machine_and_pip_builds_where_no_uv_is(on_bare):
    wheel("project/index", "rare", "1.0")
    Path("project/requirements.txt").write_text("--find-links index\nrare\n")
    resolve = "import peermr.packages.resolving as r, peermr.packages.requirements as q; "
    on_bare(program=["-c", resolve + "r.resolve(q.read_requirements('project/requirements.txt'))"])
    command.write("job.py", "import rare\ndef mapper(*_): yield rare.VERSION, 1")
    flags = "--range", 1, "--requirements", "project/requirements.txt"
    assert on_bare("run", "job.py", *flags, has_uv=False).stdout == "1.0\t1\n"
    (installer,) = cache_folder().glob("*/site-packages/*/INSTALLER")
    assert installer.read_text().strip() == "pip"


def test_a_job_may_replace_a_package_of_the_commands(on_bare, monkeypatch):
    wheel("index", "click", "1.0")
    monkeypatch.setenv("UV_FIND_LINKS", "index")
    command.write("job.py", JOB.format("click==1.0", "click"))
    assert on_bare("run", "job.py", "--range", 1, "--sequential").stdout == "1.0\t1\n"


def test_a_streams_python_has_the_packages(on_bare):
    Path("requirements.txt").write_text("fruit==2.0\n")
    mapper = "python3 -c 'import fruit; print(fruit.VERSION)'"
    flags = "--mapper", mapper, "--requirements", "requirements.txt", "--sequential"
    assert on_bare("stream", "requirements.txt", *flags).stdout.split() == ["2.0"]


def test_a_caller_that_lacks_the_packages_reads_the_results(on_bare):
    job = """\
        # /// script
        # dependencies = ["fruit==1.0"]
        # ///
        import fruit

        class Pippin(fruit.Apple):
            pass

        def mapper(key, value):
            yield "own", Pippin(1)
            yield "theirs", fruit.Apple(2)
    """
    script = """
        import importlib.util, peermr

        with peermr.connect(slots=1) as cluster:
            result = cluster.run("job.py", range=1)
        print(importlib.util.find_spec("fruit"), [(type(v).__name__, v.weight) for _, v in result])
    """
    command.write("job.py", job)
    ran = on_bare(program=[command.write("main.py", script)])
    assert ran.stdout == "None [('Pippin', 1), ('Apple', 2)]\n"


def test_a_client_without_uv_or_without_a_package_is_told_what_to_do(on_bare):
    command.write("job.py", JOB.format("fruit", "fruit"))
    assert (
        "peermr[packages]" in on_bare("run", "job.py", "--range", 1, has_uv=False, status=2).stderr
    )
    with pytest.raises(peermr.Refused, match=r"No module named 'fruit'.*# /// script"):
        pack(command.write("plain.py", "import fruit"), {})


def imports_inside(key, value):
    class Inner:
        def method(self):
            from fruit import Apple

            return Apple

    yield key, Inner


@pytest.mark.parametrize("way", ["function", "global", "param", "item", "shared", "job file"])
def test_client_pins_what_a_job_names_in_any_way(own_packages, way):
    install(own_packages, "fruit", "2.0", FRUIT)
    install(own_packages, "unused", "1.0")
    import fruit

    apple, inputs, options = fruit.Apple(1), [], {"requirements": "client"}
    held = {"global": apple, "shared": share([apple])}.get(way)
    job = peermr.Job(mapper=imports_inside if way == "function" else lambda *_: [(1, held)])
    if way == "param":
        options["params"] = {"apple": apple}
    elif way == "item":
        inputs = [peermr.items([apple])]
    elif way == "job file":
        command.write("helper.py", "def late():\n    import fruit, no_such_module")
        job = command.write("job.py", "import helper\ndef mapper(*_): yield 1, 1")
    assert spec_of(job, *inputs, **options).code.packages.pins == ("fruit==2.0",)


def test_client_pins_compiled_functions_and_what_the_formats_need():
    from numpy import sqrt

    spec = spec_of(
        peermr.Job(mapper=lambda k, v: [(k, sqrt(v))]), output="out.parquet", requirements="client"
    )
    assert {pin.partition("==")[0] for pin in spec.code.packages.pins} == {"numpy", "pyarrow"}
    claim = replace(spec.claim, output="s3://bucket/out")
    modules = libraries.modules_of_formats(replace(spec, claim=claim))
    assert {module.partition(".")[0] for module in modules} == {"pyarrow", "s3fs"}


def test_packages_count_in_the_keys_of_kept_work():
    job = peermr.Job(mapper=imports_inside)
    one, same, other = (
        plan.keys.keyed(plan.draft, [])[0].keeping.stages
        for plan in (planned(job, requirements=[f"fruit=={n}"]) for n in (1, 1, 2))
    )
    assert one == same
    assert set(one).isdisjoint(other)


def test_a_blocks_credentials_reach_neither_the_spec_nor_the_cache():
    job = """\
        # /// script
        # dependencies = ["fruit"]
        # [[tool.uv.index]]
        # url = "https://me:hunter22@127.0.0.1:9/simple"
        # name = "ours"
        # explicit = true
        # ///
        def mapper(*_):
            yield 1, 1
    """
    command.write("helper.py", job.replace("me:hunter22@", "").replace("simple", "hunter22"))
    code = spec_of(command.write("job.py", f"{job}    import helper")).code
    assert code.packages.pins == ("fruit==2.0",)
    for name in ("job.py", "helper.py"):
        expected = re.sub(r"https://[^\"]*", "https://127.0.0.1:9", Path(name).read_text())
        assert code.files[name].decode() == expected
    assert index_options_for(code.packages) == [
        "--extra-index-url https://me:hunter22@127.0.0.1:9/simple"
    ]
    files = [Path(at, name) for at, _, names in os.walk(cache_folder()) for name in names]
    assert files
    assert not [file for file in files if b"hunter22" in file.read_bytes()]


def test_spark_refuses_by_name():
    from peermr.client.local.spark_tasks import unmet_packages

    with pytest.raises(peermr.Refused, match="`requirements` does not work"):
        peermr.connect(engine="spark", requirements="client")
    flags = "--engine", "spark", "--requirements", "client"
    ran = command.peermr("run", "job.py", "--range", 1, *flags, status=2)
    assert "--requirements does not work with --engine spark" in ran.stderr
    job = peermr.Job(mapper=imports_inside)
    assert "lacks fruit==2.0" in unmet_packages(spec_of(job, requirements=["fruit"]))
    assert unmet_packages(spec_of(job, requirements=["msgspec"])) is None
