"""A real sshd on the loopback of the tests' network namespace, and a client's config for it."""

import shutil
import subprocess

import pytest

from tests.support.command import write
from tests.support.nodes import wait_until

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")

needs_ssh = pytest.mark.skipif(not (SSHD and shutil.which("ssh")), reason="needs ssh and sshd")

SERVER_CONFIG = """
    ListenAddress 127.0.0.1:2222
    HostKey {folder}/host_key
    AuthorizedKeysFile {folder}/user_key.pub
    PidFile none
    StrictModes no
    UsePAM no
    PermitUserRC no
    AuthenticationMethods publickey
    SetEnv HOME={folder}/far XDG_STATE_HOME={folder}/far/state XDG_CONFIG_HOME={folder}/far/config
"""
CLIENT_CONFIG = """
    Host Lab
        HostName 127.0.0.1
        Port 2222
    Host *
        IdentityFile {folder}/user_key
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {folder}/known_hosts
        GlobalKnownHostsFile /dev/null
"""
# As sshd needs a folder in /run, it gets a /run of its own. Nor may it see the client's home.
SERVE = """
mount -n -t tmpfs none /run && mkdir -m 755 /run/sshd && mount -n -t tmpfs none "$0" && exec "$@"
"""


class Sshd:
    """With `ssh -F config`, it is the host `Lab`. Its sessions do not see the folder `hidden`."""

    def __init__(self, folder, hidden):
        self._folder, self._hidden = folder, hidden
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / key])
        write(folder / "known_hosts", f"[127.0.0.1]:2222 {(folder / 'host_key.pub').read_text()}")
        write(folder / "sshd_config", SERVER_CONFIG.format(folder=folder))
        self.config = write(folder / "ssh_config", CLIENT_CONFIG.format(folder=folder))
        self.process = None

    def start(self):
        log = self._folder / "sshd.log"
        log.write_text("")
        private = ["unshare", "--mount", "sh", "-c", SERVE]
        sshd = [SSHD, "-D", "-f", self._folder / "sshd_config", "-E", log]
        self.process = subprocess.Popen([*private, self._hidden, *sshd])
        wait_until(lambda: "listening" in log.read_text(), "sshd to listen")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
