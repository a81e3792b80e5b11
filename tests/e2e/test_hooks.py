"""The shell hooks, by typing into the real shells."""

import os
import shutil
import termios
from pathlib import Path

import pytest

from support import Wks, host

every_shell = pytest.mark.parametrize("name", ["bash", "zsh", "fish"])
STARTS = {
    "bash": ["bash", "--norc", "--noprofile"],
    "zsh": ["zsh", "-f"],
    "fish": ["fish", "--no-config"],
}


class Shell:
    """Has evaluated `before`, and then the hook twice."""

    def __init__(self, wks: Wks, name: str, before: str = "true", **options):
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")
        self.log = wks.home / "state/activity/log"
        self.terminal = wks.terminal(STARTS[name], columns=250, **options)
        self.marks = 0
        load = "wks hook fish | source" if name == "fish" else f'eval "$(wks hook {name})"'
        self.enter(before)
        self.enter(f"{load}; {load}")

    def enter(self, keys: str) -> str:
        """Types keys and Enter, and returns what the screen got until the shell was ready again."""
        self.marks += 1
        self.terminal.send(f"{keys}\rprintf 'mark%s\\n' {self.marks}\r")
        screen = self.terminal.expect(rf"(?s)(.*?)mark{self.marks}\r", timeout=20)[1]
        host.wait_until(lambda: not self.terminal.modes()[3] & termios.ICANON, "the line editor")
        return screen

    def records(self) -> list[tuple[str, ...]]:
        return [tuple(os.fsdecode(r).split("\t", 2)) for r in self.log.read_bytes().split(b"\0")[:-1]]

    def wait_for(self, *record: object) -> None:
        host.wait_until(lambda: tuple(map(str, record)) in self.records(), f"the record {record}")


@every_shell
def test_reports_programs_and_folders_but_no_argument(make_wks, tmp_path, name):
    wks = make_wks(tmp_path / "it's a \\ $home")
    folder = tmp_path / "a b"
    folder.mkdir()
    shell = Shell(wks, name)
    shell.enter("cd a*")
    shell.enter("TOKEN=hidden1 /bin/ls hidden2")
    shell.enter("hidden3 hidden4")
    shell.enter("TOKEN='hidden5 date x' true")
    shell.enter("echo 'hidden6\rdate hidden7'")
    shell.wait_for("c", "", folder)
    assert shell.records().count(("d", "ls", str(folder))) == 1

    shell.terminal.send("git commit ")
    shell.wait_for("t", "git-commit", folder)
    shell.terminal.send("-m hidden8\x15wks r")
    shell.wait_for("t", "wks-run", folder)
    shell.enter("\x15true")
    assert not {"git-commit", "wks-run"} & {program for kind, program, _ in shell.records() if kind == "d"}
    assert "date" not in {program for _, program, _ in shell.records()}
    for path in wks.home.glob("state/**/*"):
        assert not path.is_file() or b"hidden" not in path.read_bytes()


@every_shell
def test_the_shell_works_whatever_became_of_the_log(cli, name):
    shell = Shell(cli, name)
    shell.log.unlink()
    os.mkfifo(shell.log)
    assert "one-1" in shell.enter("printf 'one-%s\\n' 1")
    host.remove_tree(shell.log.parent)
    screen = shell.enter("cd /; printf 'two-%s\\n' 2")
    assert "two-2" in screen and "activity" not in screen


@every_shell
def test_the_log_is_bounded_without_a_daemon(cli, name):
    shell = Shell(cli, name)
    loop = "for i in (seq 1100); {}; end" if name == "fish" else "for i in {{1..1100}}; do {}; done"
    shell.enter(loop.format("__wks_report d ls"))
    assert 0 < len(shell.records()) < 200
    shell.log.write_bytes(b"x" * 100_000)
    cli("hook", name)
    assert shell.log.stat().st_size < 1000


@every_shell
def test_typing_wakes_the_daemon_quietly(cli, tmp_path, name):
    stub = tmp_path / "stub"
    stub.write_text('#!/bin/sh\necho "$@" >>"$0.calls"\nexec sleep 100\n')
    stub.chmod(0o755)
    calls = Path(f"{stub}.calls")
    (cli.home / "state/activity/leads").mkdir(parents=True)
    (cli.home / "state/activity/leads/uname").touch()
    shell = Shell(cli, name)
    shell.enter(f"set __wks_program {stub}" if name == "fish" else f"__wks_program={stub}")
    shell.enter("ls -d")
    assert not calls.exists()
    for count, keys in enumerate(["wks r", "uname -"], 1):
        shell.terminal.send(keys)
        host.wait_until(lambda: calls.exists() and calls.read_text() == "hook wake\n" * count, "the call")
        screen = shell.enter("\x15jobs")
        assert "[1]" not in screen and "hook wake" not in screen


@pytest.mark.parametrize(
    "name, before",
    [
        ("bash", "PROMPT_COMMAND='echo \"prompt=$?\"'; trap 'seen=$BASH_COMMAND' DEBUG"),
        ("bash", "PROMPT_COMMAND=(: 'echo \"prompt=$?\"'); trap 'seen=$BASH_COMMAND' DEBUG"),
        ("zsh", 'p() { echo "prompt=$?" }; precmd_functions=(p); w() { seen=1 }; zle -N zle-line-pre-redraw w'),
    ],
)
def test_lives_with_other_hooks_and_strict_options(cli, tmp_path, name, before):
    shell = Shell(cli, name, f"{before}; set -euC")
    screen = shell.enter('sh -c "exit 7" last && :\recho "got=$?,${seen:+seen}"\runset seen\recho "x${seen:+seen}"')
    assert "prompt=7" in screen and "got=7,seen" in screen and "xseen" in screen
    shell.wait_for("d", "sh", tmp_path)
    shell.enter("trap - DEBUG")
    assert "kept=last" in shell.enter('true last\recho "kept=$_"')


def test_fish_keeps_its_status_handlers_and_abbreviations(cli):
    shell = Shell(cli, "fish", "function p -e fish_postexec; echo post=$status; end; abbr -a push echo long-(math 2)")
    screen = shell.enter("sh -c 'exit 7'\recho got=$status\rpush form")
    assert "post=7" in screen and "got=7" in screen and "long-2 form\r" in screen


def test_bash_edits_as_before(cli, tmp_path):
    shell = Shell(cli, "bash", "bind Space:magic-space")
    shell.enter("expr 40 + 2")
    assert "\r42\r" in shell.enter("\x12r 40 +").replace("\n", "")
    assert "<abcd>" in shell.enter("true ab\rprintf '<%s>' !$ \x7f\x7fbcd")
    shell.enter("read -e line\rdate of birth")
    shell.enter("set -o vi")
    assert "<a><b><b><c>" in shell.enter("printf '<%s>' a\x1ba b\x1b.A c\x1b0")
    assert "\r42\r" in shell.enter("\x1b/40 + 2\r").replace("\n", "")
    assert shell.records().count(("d", "expr", str(tmp_path))) == 3
    assert "date" not in {program for _, program, _ in shell.records()}


@every_shell
@pytest.mark.tiers("ns")
def test_typing_alone_makes_a_sandbox_warm(wks, repo, name):
    def ready() -> int:
        return wks("pool", "--json").json()["ready"]

    wks.env["WKS_POOL"] = "1"
    ending = "un -- cat saved </dev/null"  # or the run would take the keys that follow
    alias = f"alias again='wks r{ending}'"
    shell = Shell(wks, name, alias)
    repo.write("saved", "first\n")
    for _ in range(4):  # the first makes the repo known, and the others teach the alias
        shell.enter("again </dev/null")
        host.wait_until(ready, "the refill")

    for command, keys, rest in [
        ("pool drain", "wks r", ending),
        ("daemon stop", "wks r", ending),
        ("daemon stop", "again ", ""),
    ]:
        wks(*command.split())
        assert not ready()
        if name == "fish" and not rest:  # it reads the programs that start runs when it begins
            shell = Shell(wks, name, alias)
        shell.terminal.send(keys)
        host.wait_until(ready, f"a sandbox after {command} and {keys!r}")
        warm = wks("pool", "--json").json()["runs"]["warm"]
        repo.write("saved", f"just before Enter {shell.marks}\n")
        assert f"just before Enter {shell.marks}" in shell.enter(rest)
        host.wait_until(lambda: wks("pool", "--json").json()["runs"]["warm"] > warm, "the hit to be counted")
    wks("daemon", "stop")


def test_names_the_shells_it_knows(cli):
    assert "bash, zsh or fish" in cli("hook", "tcsh", status=2).err
