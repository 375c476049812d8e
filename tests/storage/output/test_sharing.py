"""Two users, who have numbers and no accounts, write outputs into one folder."""

import os
import shutil
import tempfile
import traceback
from pathlib import Path

import pytest

from peermr.errors import Refused
from peermr.storage.output.claims import discard_kept_parts, open_output
from peermr.storage.output.decisions import unpack_record
from peermr_protocol.records.spec import Claim
from tests.storage.helpers import claim_output, publish, success

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be two other users"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]
FIRST, SECOND, GROUP = 5001, 5002, 5000


@pytest.fixture
def shared(monkeypatch):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to others
        # Whatever is imported late may lie where the users cannot read it.
        publish(Path(name, "warm", "out"), "job", b"")
        list(discard_kept_parts(f"{name}/warm"))
        shutil.rmtree(Path(name, "warm"))
        monkeypatch.setenv("XDG_STATE_HOME", f"{name}/nowhere/state")
        os.chown(name, 0, GROUP)
        os.chmod(name, 0o1777)
        yield Path(name)


def as_user(uid, action, umask=0o022):
    if (pid := os.fork()) == 0:
        try:
            os.setgroups([])
            os.setgid(GROUP)
            os.setuid(uid)
            os.umask(umask)
            action()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


def refused(uid, output, match):
    def claim():
        with pytest.raises(Refused, match=match):
            claim_output(output, "intruder", overwrite=True)

    as_user(uid, claim)


@pytest.mark.parametrize("mode", [0o1777, 0o2775], ids=oct)
@pytest.mark.parametrize("umask", [0o022, 0o077], ids=oct)
def test_each_user_writes_replaces_and_cleans_their_own_outputs(shared, mode, umask):
    shared.chmod(mode)

    def work():
        publish(shared / f"out{os.getuid()}", "one", b"old")
        publish(shared / f"out{os.getuid()}", "two", b"new", overwrite=True)
        assert list(discard_kept_parts(str(shared))) == []

    for uid in (FIRST, SECOND, FIRST):
        shutil.rmtree(shared / f"out{uid}", ignore_errors=True)
        shutil.rmtree(shared / ".peermr" / f"out{uid}", ignore_errors=True)
        as_user(uid, work, umask)
        assert (shared / f"out{uid}" / "part-00000").read_bytes() == b"new"


@pytest.mark.parametrize(("owner", "other"), [(FIRST, SECOND), (SECOND, FIRST)])
def test_neither_user_can_touch_the_others_job_or_output(shared, owner, other):
    out = shared / "out"
    as_user(FIRST, lambda: publish(shared / "earlier", "job", b""))
    as_user(owner, lambda: claim_output(out))
    refused(other, out, "another user")
    (claim_path,) = shared.glob(".peermr*/out/0.claim")

    def meddle():
        for folder in (claim_path.parent, claim_path.parent.parent):
            with pytest.raises(PermissionError):
                folder.rename(folder.with_name("stolen"))

    def finish():
        store = open_output(unpack_record(claim_path.read_bytes(), Claim, claim_path))
        assert store.conclude(success(store, b"whole")).state == "succeeded"

    as_user(other, meddle)
    as_user(owner, finish)
    refused(other, out, "another user")
    assert (out / "part-00000").read_bytes() == b"whole"


def test_a_folder_planted_in_a_users_name_is_refused(shared):
    as_user(FIRST, lambda: publish(shared / "earlier", "job", b""))
    as_user(FIRST, (shared / f".peermr-{SECOND}").mkdir, umask=0)
    refused(SECOND, shared / "out", "belongs to another user")


def test_a_team_that_shares_its_files_still_shares_its_claims(shared):
    shared.chmod(0o2775)
    as_user(FIRST, lambda: claim_output(shared / "out"), umask=0o002)
    as_user(SECOND, lambda: publish(shared / "out", "next", b"", overwrite=True), umask=0o002)
    assert sorted(os.listdir(shared)) == [".peermr", "out"]
