import os

from tests.support.command import peermr, write
from tests.support.nodes import NodeProcess

JOB = "import os\ndef mapper(key, value): yield None, len(os.environ['KEY'])"


def test_a_node_keeps_its_token_when_the_file_has_gone(tmp_path):
    file = tmp_path / "config" / "peermr" / "token"
    file.parent.mkdir(parents=True)
    env = {**os.environ, "XDG_CONFIG_HOME": str(tmp_path / "config")}
    file.write_text(env.pop("PEERMR_TOKEN"))
    with NodeProcess(tmp_path / "node", env=env) as node:
        node.start().await_start()
        file.unlink()
        flags = ("--range", 1, "--env", "KEY=four", "--cluster", node.address)
        assert peermr("run", write(tmp_path / "job.py", JOB), *flags).stdout == "4\n"
    assert not file.exists()
