"""wks secret add, ls and revoke, with no sandbox."""

import pytest

VALUE = "madeUpValue0123456789"


def stored(cli) -> bytes:
    return b"".join(path.read_bytes() for path in cli.home.glob("secrets/*"))


def test_add_list_replace_and_revoke(cli, tmp_path):
    (tmp_path / "token").write_text(VALUE)
    assert cli("secret", "ls", "--json").json() == []
    hosts = ["--host", "API.Test.", "--host", "*.b.test:8443,bücher.test"]
    assert "--secret A" in cli("secret", "add", "A", *hosts, "--from-env", "KEY", env={"KEY": VALUE}).err
    cli("secret", "add", "B", "--host", "b.test", "--from-file", "token")
    cli("secret", "add", "C", "--host", "c.test", "--from-command", "pass show \x1b[2J")
    assert cli("secret", "ls", "--json").json() == [
        {"name": "A", "hosts": ["api.test", "*.b.test:8443", "xn--bcher-kva.test"], "source": "env", "from": "KEY"},
        {"name": "B", "hosts": ["b.test"], "source": "file", "from": str(tmp_path / "token")},
        {"name": "C", "hosts": ["c.test"], "source": "command", "from": "pass show \x1b[2J"},
    ]
    listing = cli("secret", "ls", env={"KEY": VALUE}).out
    assert "pass show" in listing and "\x1b" not in listing and VALUE not in listing
    assert VALUE.encode() not in stored(cli)
    assert (cli.home / "secrets/A.json").stat().st_mode & 0o777 == 0o600

    said = cli("secret", "add", "A", "--host", "a.test", "--from-env", "UNSET").err
    assert "replaced" in said and "UNSET is not set" in said
    cli("secret", "revoke", "A")
    assert [secret["name"] for secret in cli("secret", "ls", "--json").json()] == ["B", "C"]
    assert "no secret A" in cli("secret", "revoke", "A", status=1).err


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("A --from-env KEY", "--host"),
        ("A --host a.test", "one of"),
        ("A --host a.test --from-env KEY --from-file f", "one of"),
        ("A --host https://a.test/ --from-env KEY", "no scheme"),
        ("A --host * --from-env KEY", "not a host"),
        ("../A --host a.test --from-env KEY", "like a variable"),
        (f"A={VALUE} --host a.test --from-env KEY", "like a variable"),
        (f"A --host a.test --from-env {VALUE}", "the value of KEY"),
        (f"A --host a.test --from-env ghp_{VALUE * 2}", "a GitHub token"),
    ],
)
def test_a_bad_definition_is_refused_and_not_echoed(cli, arguments, cause):
    said = cli("secret", "add", *arguments.split(), env={"KEY": VALUE}, status=2).err
    assert cause in said and VALUE not in said
    assert stored(cli) == b""


def test_a_damaged_definition_hides_no_other_and_can_be_revoked(cli):
    for name in "AB":
        cli("secret", "add", name, "--host", "a.test", "--from-command", "true")
    (cli.home / "secrets/A.json").write_text("{")
    result = cli("secret", "ls", status=1)
    assert "A.json" in result.err and "a.test" in result.out
    cli("secret", "revoke", "A")
    cli("secret", "ls")
