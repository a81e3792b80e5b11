"""Notifications, on the terminal and on the desktop."""

import re

import pytest
from support import host
from support.models import Shell, mock_models

pytestmark = pytest.mark.tiers("ns")
NOTICE = r"\x1b\]9;wks: ([^\x1b\a]*)\x1b\\\a"


@pytest.fixture
def desktop(wks, tmp_path):
    """Puts a notify-send on PATH, and returns a function that gives the arguments of each call so far."""
    folder, log = tmp_path / "bin", tmp_path / "calls"
    folder.mkdir()
    log.touch()
    (folder / "notify-send").write_text(f"#!/bin/sh\nIFS='\t'\nprintf '%s\\n' \"$*\" >>'{log}'\n")
    (folder / "notify-send").chmod(0o755)
    wks.env |= {"PATH": f"{folder}:{wks.env['PATH']}", "WAYLAND_DISPLAY": "made-up"}
    wks.configure(notify=0)
    return lambda: [line.split("\t") for line in log.read_text().splitlines()]


def test_the_end_of_a_long_run_is_told_on_the_terminal_and_the_desktop(wks, desktop):
    wks.configure(notify="200ms")
    terminal = wks.spawn("run", "--", "sh", "-c", "sleep 0.3; exit 3", "<b>\\033\033[2J")
    text = terminal.expect(NOTICE)[1]
    assert terminal.wait() == 3 and terminal.output.count("\a") == 1
    assert re.fullmatch(r"run \w+ \(sh -c 'sleep 0.3, exit 3' .*\) ended with status 3 after .*s", text)
    [[*flags, title, body]] = host.wait_until(desktop, "the notification")
    assert flags == ["--app-name=wks", "--"] and title == "wks: repo"
    assert r"&lt;b&gt;\\" in body and "\033" not in body and "ended with status 3" in body


def test_terminals_that_know_only_the_other_form_get_that(wks, desktop):
    terminal = wks.spawn("run", "true", env={"TERM": "foot"})
    terminal.expect(r"\x1b\]777;notify;wks;run \w+ \(true\) ended")
    assert terminal.wait() == 0


@pytest.mark.parametrize("setting", ["1h", "off", False])
def test_a_short_run_or_a_user_who_said_no_gets_nothing(wks, desktop, setting):
    wks.configure(notify=setting)
    terminal = wks.spawn("run", "true")
    assert terminal.wait() == 0 and "\a" not in terminal.output and desktop() == []


def test_pipes_get_nothing_and_a_desktop_needs_a_session(wks, desktop):
    result = wks("run", "echo", "first", env={"WAYLAND_DISPLAY": None})
    assert result.out == "first\n" and "\a" not in result.err
    run = wks("run", "--detach", "echo", "second").out.strip()
    [call] = host.wait_until(desktop, "the notification")
    assert call[-1].startswith(f"run {run} (echo second) ended with status 0")


def test_a_question_is_told_but_not_inside_an_escape_sequence(net, desktop):
    net.wks.configure(notify="1h", **net.settings)
    script = rf"printf 'ready\033]0;ti'; read go; curl -so /dev/null {net.http}; printf 'tle\a'; read end"
    terminal = net.wks.spawn("run", "--ask", "--", "sh", "-c", f"stty -echo; {script}")
    terminal.expect("ready")
    terminal.send("\n")
    [call] = host.wait_until(desktop, "the notification")
    assert f"may it reach localhost:{net.servers.http}?" in call[-1]
    net.wks("net", "allow", net.http, "--once")
    terminal.expect("tle\a" + NOTICE)
    terminal.send("\n")
    assert terminal.wait() == 0 and terminal.output.count("\x1b]9;") == 1


def test_a_repo_cannot_set_it_and_a_mistake_is_named(wks, repo):
    wks.configure(notify="soon")
    assert "neither a time" in wks("run", "true", status=125).err
    wks.configure()
    repo.write(".devcontainer/devcontainer.json", '{"customizations": {"wks": {"notify": 0}}}')
    assert "a repo cannot set 'notify'" in wks("run", "true", status=125).err


@pytest.mark.parametrize("tool_seconds", [0, pytest.param(4, marks=pytest.mark.slow)])
def test_an_agent_that_has_finished_its_turn_is_told_of(wks, desktop, tool_seconds):
    result = '{"role":"user","content":[{"type":"tool_result","tool_use_id":"call_1","content":"x"}]}'
    script = f"""ask() {{ curl -so /dev/null -d '{{"model":"m","messages":['"$1"']}}' "$0/v1/messages"; }}
        ask '{{"role":"user","content":"go"}}'; sleep {tool_seconds}; echo tool-done; ask '{result}'; read key"""
    with mock_models(Shell("make"), "Finished.") as models:
        terminal = wks.spawn("run", *models.flags, "--", "sh", "-c", script, models.url)
        assert terminal.expect(NOTICE)[1].endswith("waits for your answer")
        assert "tool-done" in terminal.output.partition("\x1b]9;")[0]
        assert host.wait_until(desktop, "the notification")[0][-1].endswith("waits for your answer")
        terminal.send("\n")
        assert terminal.wait() == 0


@pytest.mark.slow
def test_by_default_long_is_half_a_minute_without_a_key(wks):
    alone, attended = (wks.spawn("run", "--", "sh", "-c", f"sleep 31; {end}") for end in ("true", "echo now; read k"))
    attended.expect("now")
    attended.send("\n")
    assert attended.wait() == 0 and "\a" not in attended.output
    assert "ended with status 0" in alone.expect(NOTICE)[1]
