"""The command line itself: help, bad usage, and odd descriptors."""

import os
import re

import pytest


def test_every_listed_command_has_help(cli):
    listing = cli("--help").out
    assert cli().out == cli("help").out == cli("-h").out == listing
    names = re.findall(r"^  (\w+(?: \w+)?)  ", listing, re.M)
    assert {"ls", "show", "trace", "help"} <= set(names)
    for name in names:
        result = cli(*name.split(), "--help")
        assert result.out.startswith(f"Usage: wks {name}") and not result.err
        assert result.out == cli("help", *name.split()).out
    assert not (cli.home / "state").exists()


def test_version(cli):
    assert re.fullmatch(r"wks \d+\.\d+\.\d+\n", cli("--version").out)


@pytest.mark.parametrize(
    "args, words",
    [
        (["trcae"], "did you mean 'wks trace'?"),
        (["logs"], "did you mean 'wks trace'?"),
        (["net", "alow"], "did you mean 'wks net allow'?"),
        (["pool", "stauts"], "did you mean 'wks pool status'?"),
        (["help", "pool", "stauts"], "did you mean 'wks pool status'?"),
        (["allow", "example.test"], "did you mean 'wks net allow'?"),
        (["db-diff"], "did you mean 'wks db diff'?"),
        (["secret", "remove", "A"], "did you mean 'wks secret revoke'?"),
        (["hook", "gti", "install", "--", "true"], "did you mean 'wks hook git'?"),
        (["make", "test"], "did you mean 'wks run -- make'?"),
        (["kill"], "did you mean 'wks stop'?"),
        (["net", "--json", "log"], "a command must come before '--json'; 'wks net --help'"),
        (["net", "log", "--folow"], "did you mean '--follow'?"),
        (["help", "shwo"], "did you mean 'wks show'?"),
        (["\x1b[2Jnothing"], r"'\x1b[2Jnothing'; 'wks --help' lists"),
        (["--verison"], "did you mean '--version'?"),
        (["--json", "ls"], "a command must come before '--json'"),
        (["ls", "--jsno"], "did you mean '--json'?"),
        (["ls", "extra"], "unexpected argument 'extra'"),
        (["trace", "--kind"], "--kind needs a value"),
        (["trace", "--kind=outptu"], "did you mean 'output'?"),
        (["trace", "--format", "yaml"], "choose from text, json"),
        (["trace", "--json", "--format=text"], "do not go together"),
        (["trace", "--tail", "-1"], "--tail needs a number"),
    ],
)
def test_bad_usage_names_the_way_out(cli, args, words):
    result = cli(*args, status=2)
    assert words in result.err and not result.out


def test_a_failed_write_is_reported(cli):
    with open("/dev/full", "w") as full:
        assert "cannot write to stdout: No space left" in cli("--help", stdout=full, status=1).err


def test_a_reader_that_left_is_no_error(cli):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "w") as pipe:
        assert cli("--help", stdout=pipe).err == ""


def test_closed_descriptors_are_not_reused_for_files(cli):
    cli("ls", preexec_fn=lambda: os.closerange(0, 3))
    assert cli("ls", "--json").json() == []
    assert not any(b"no runs" in path.read_bytes() for path in (cli.home / "state").glob("wks.db*"))


def test_help_fits_a_narrow_terminal(cli):
    terminal = cli.spawn("trace", "--help", columns=44)
    assert terminal.wait() == 0
    assert "--follow" in terminal.output
    assert max(map(len, terminal.output.splitlines())) <= 44
