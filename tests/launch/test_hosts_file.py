import pytest

from peermr.errors import Refused
from peermr.launch.hosts_file import Host, read_hosts


def test_a_file_as_people_save_it(tmp_path):
    text = (
        "\ufeff# the lab\r\n\r\n"
        "  Alpha  \r\n"
        "ada@beta.lab:2222\tslots=4  # the big one\r\n"
        "ada@example.org@[FD74::3]:22 address=[fd74::3]\r\n"
        "10.0.0.4 address=10.1.0.4:7471 slots=0"
    )
    (tmp_path / "hosts").write_bytes(text.encode())
    assert read_hosts(tmp_path / "hosts") == [
        Host(3, "Alpha"),
        Host(4, "beta.lab", "ada", 2222, slots=4),
        Host(5, "fd74::3", "ada@example.org", 22, "[fd74::3]:7470"),
        Host(6, "10.0.0.4", address="10.1.0.4:7471", slots=0),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-v", "may not start with '-'"),
        ("ada@-v", "may not start with '-'"),
        ("-v@alpha", "may not start with '-'"),
        ("@alpha", "is not a user name"),
        ("$USER@alpha", "is not a user name"),
        ("alpha,beta", "is not an address"),
        ("fd74::3", r"\[IPV6\]:PORT"),
        ("alpha:99999", "the highest port"),
        ("alpha beta", "one host a line"),
        ("alpha slots=many", "slots must be a number"),
        ("alpha address=0.0.0.0", "names no place"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "hosts").write_text(f"fine\n{line}\n")
    with pytest.raises(Refused, match=f"hosts, line 2: .*{cause}"):
        read_hosts(tmp_path / "hosts")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), (b"# none\n", "names no host"), ("a".encode("utf-16"), "not UTF-8")],
)
def test_a_useless_file_is_refused(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "hosts").write_bytes(content)
    with pytest.raises(Refused, match=cause):
        read_hosts(tmp_path / "hosts")
