"""The dashboard's frame: the terminal, the layout, keys and the mouse. Each view has its own tests."""

import os
import re
import resource
import shutil
import signal
import time
import unicodedata
from pathlib import Path

import pytest
from support import processes, wait_until
from support.dashboard import Dashboard

COLOUR = re.compile(r"\x1b\[(\d+;)*([34][0-8]|9[0-7]|10[0-7])[;m]")
WIDE = "中文😀e\u0301" * 30


def width(text):
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) == "W") for c in text)


def selected(name):
    return re.compile(rf"^>.*{name}.*[│|]", re.M)


def switches(pid):
    """How often its threads have been woken."""
    return [re.findall(r"ctxt_switches:\s*(\d+)", path.read_text()) for path in Path(f"/proc/{pid}/task").glob("*/status")]


def test_without_a_usable_terminal_it_prints_help_or_the_cause(cli):
    assert "Usage" in cli().out.title()
    dumb = cli.spawn(env={"TERM": "dumb"})
    assert dumb.wait() == 0 and "Usage" in dumb.output.title() and "\x1b" not in dumb.output
    unknown = cli.spawn(env={"TERM": "no-such-type"})
    assert unknown.wait() == 1 and "'no-such-type'" in unknown.output and "TERM=" in unknown.output
    assert unknown.modes() == unknown.initial_modes


@pytest.mark.parametrize("ending", ["q", "\x03", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGABRT", "SIGSEGV"])
def test_every_ending_restores_the_terminal(cli, ending):
    terminal = cli.spawn()
    terminal.expect("quit")
    assert terminal.modes() != terminal.initial_modes
    if ending.startswith("SIG"):
        number = signal.Signals[ending]
        resource.prlimit(terminal.process.pid, resource.RLIMIT_CORE, (0, 0))
        terminal.process.send_signal(number)
        assert terminal.wait() in (-number, 128 + number)
    else:
        terminal.send(ending)
        assert terminal.wait() == 0
    assert terminal.modes() == terminal.initial_modes
    for mode, state in {1049: "l", 1000: "l", 1006: "l", 2004: "l", 25: "h"}.items():
        assert re.findall(rf"\x1b\[\?{mode}([hl])", terminal.output)[-1] == state


def test_it_ends_when_its_terminal_vanishes(cli):
    master, slave = os.openpty()  # not its controlling terminal, so no signal tells it
    process = cli.start(stdin=slave, stdout=slave)
    seen = b""
    while b"quit" not in seen:
        seen += os.read(master, 4096)
    os.close(master)
    os.close(slave)
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGHUP


def test_it_is_suspended_and_continued_by_a_shell(cli):
    with Dashboard(cli, argv=["bash", "--norc"], env={"PS1": "ready> "}) as board:
        board.wait_for("ready>")
        board.type("wks\r")
        board.wait_for("wks run --", "? help  q quit")
        board.keys("C-z")
        board.wait_for("Stopped")
        assert board.ask("alternate_on") == board.ask("mouse_any_flag") == "0"
        board.type("fg\r")
        board.wait_for("q quit")
        board.keys("?")
        board.wait_for("Everywhere")
        assert board.ask("mouse_any_flag") == "1"
        board.keys("C-z")
        board.wait_for(lambda screen: screen.count("Stopped") >= 2)
        (stopped,) = processes(board.pid)
        board.type("kill %1\r")
        wait_until(lambda: stopped.pid not in [p.pid for p in processes(board.pid)], "the end of the stopped job")


@pytest.mark.tiers("ns")
def test_it_wakes_for_runs_and_sleeps_otherwise(wks):
    with Dashboard(wks) as board:
        board.wait_for("wks run --")
        run = wks.start("run", "--name", "doomed", "--", "sh", "-c", "echo began; exec sleep 600")
        board.wait_for(selected("doomed"), "sleep 600")
        board.keys("5")
        board.wait_for("│ began")
        for process in processes(run.pid):
            if process.argv == ("wks", "supervise") and process.parent == run.pid:
                os.kill(process.pid, signal.SIGKILL)
        run.communicate(timeout=60)
        board.wait_for(re.compile("^>.*cut off", re.M))

        def sleeps():
            before = switches(board.pid)
            time.sleep(1.2)  # longer than any timer of a live run
            return switches(board.pid) == before

        wait_until(sleeps, "a dashboard that nothing wakes")


@pytest.mark.tiers("ns")
def test_layout_search_and_mouse(wks):
    wks.sh(f"seq -f line-%g 60; echo Ärger; seq -f more-%g 60; echo {WIDE}END", "--name", "long")
    wks.sh(f": {WIDE}; echo {WIDE} >wide.txt", "--name", "cjk-wide")
    with Dashboard(wks) as board:
        board.wait_for(selected("-wide"), "1 Trace", "6 Pool")
        board.click_on("4 Changes")
        board.wait_for("wide.txt")
        screen = board.wait_for("+ 中文😀")
        for _ in range(3):
            board.keys("l")
            screen = board.wait_for("中文😀", screen.__ne__, re.compile(r"q quit\n\Z"))
            lines = screen.splitlines()
            assert {width(line.split("│")[0]) for line in lines[1:22]} == {27}
            assert max(map(width, lines)) == 80

        board.keys("]", "5")
        board.wait_for(selected("long"), "more-60", "following")
        board.wheel(50, 10, -5)
        board.wait_gone("following")
        board.type("/äRG\r")
        board.wait_for(re.compile(r"\x1b\[[\d;]*7m(\x1b\[[\d;]*m)*Ärg\x1b"), colours=True)
        board.keys("1")
        board.type("/äRGer\r")
        board.wait_for(re.compile("│>.*(start|exec)"), lambda screen: "following" not in screen)
        board.keys("5", "g")
        board.wait_for("line-1\n")
        board.type("/nowhere\r")
        board.wait_for("no match")
        board.keys("G", "z")
        board.wait_for("following", "more-60", lambda screen: "│" not in screen)
        board.keys("z")
        board.click_on("-wide")
        board.wait_for(selected("-wide"))
        board.wait_for("enter open")
        board.click_on("  long", times=2)
        board.wait_for(selected("long"), lambda screen: "enter open" not in screen)

        for columns, rows in (1, 1), (2, 3), (30, 2), (7, 40), (250, 70):
            board.resize(columns, rows)
            board.keys(*"1j2j3j4j5j6j", "NPage", "?", "G", "?", "Tab", "z", "z", "/", "e", "Enter", "i", "Escape")
            board.wait_for(lambda screen: len(screen.splitlines()) == rows)
        board.resize(80, 24)
        board.keys("?")
        board.wait_for("Help", re.compile(r"^─{60,}.*\n.*\? help  q quit\n\Z", re.M))


@pytest.mark.tiers("ns")
def test_plain_terminals(wks):
    wks.sh(r"printf '\033[31;44mred\033[m 中\n'", "--name", "tinted")
    with Dashboard(wks) as board:
        board.keys("5")
        assert COLOUR.search(board.wait_for("red", "中", "│", colours=True))
    with Dashboard(wks, env={"NO_COLOR": "1", "LANG": "xx_XX.UTF-8"}) as board:
        board.keys("5")
        screen = board.wait_for("red", "中", "│", re.compile(r"\x1b\[[\d;]*7m"), colours=True)
        assert not COLOUR.search(screen)
    with Dashboard(wks, env={"TERM": "linux"}) as board:  # has eight colours, and states no size
        board.keys("5")
        assert COLOUR.search(board.wait_for("red", colours=True))
    with Dashboard(wks, env={"LANG": "C"}) as board:
        board.keys("5")
        assert board.wait_for("red", selected("tinted")).isascii()
        board.keys("X")
        assert board.wait_for("Remove tinted", "+--").isascii()


@pytest.mark.tiers("ns")
def test_only_a_deliberate_key_acts_even_after_an_upgrade(wks, tmp_path):
    wks.sh("true", "--name", "precious")
    binary = shutil.copy(wks.binary, tmp_path / "wks")
    with Dashboard(wks, argv=[str(binary)]) as board:
        board.wait_for(selected("precious"))
        os.unlink(binary)
        board.paste("Xyq")
        board.type("\x1b[1;9X/")
        board.paste("pasted\nq")
        board.wait_for("/pastedq")
        board.keys("C-u", "Enter")
        board.type("Xy")
        board.wait_for("Remove precious")
        board.paste("y")
        board.keys("n")
        board.wait_gone("Remove precious")
        board.keys("X")
        board.wait_for("Remove precious")
        assert "precious" in wks("ls", "--all").out
        board.click_on("y yes")
        board.wait_for("wks run --")
    assert "precious" not in wks("ls", "--all").out
