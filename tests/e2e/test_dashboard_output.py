"""The dashboard's view of a run's terminal."""

import re

import pytest

from support.dashboard import Dashboard

pytestmark = pytest.mark.tiers("ns")

FULL_SCREEN = r"""
stty -echo
echo before
tput smcup; tput clear
tput smacs; printf lqqk; tput rmacs
tput cup 1 4; tput setaf 1; printf '漢字e\314\201'; tput sgr0; tput cup 1 12; printf after
tput cup 39 0; printf bottom
tput cup 2 0; read _
tput cup 39 110; printf corner; read _
tput clear; printf '%065d' 7; read _
tput rmcup; echo done
"""


def test_a_full_screen_program(wks):
    run = wks.spawn("run", "--", "sh", "-ec", FULL_SCREEN, rows=40, columns=120, env={"TERM": "xterm-256color"})
    run.expect("bottom")
    with Dashboard(wks) as board:
        board.keys("5")
        screen = board.wait_for("terminal 120x40", "┌──┐", "    漢字e\u0301   after")
        assert "before" not in screen and "bottom" not in screen
        board.wait_for(re.compile(r"\x1b\[31m\S*漢字"), colours=True)
        run.send("\n")
        assert "bottom" not in board.wait_for("corner")
        board.keys(*["Left"] * 6)
        board.wait_for("bottom")

        board.resize(160, 45)
        run.resize(rows=10, columns=60)
        board.wait_for("terminal 60x10")
        run.send("\n")
        board.wait_for("0" * 60 + "\n", re.compile(r"\D00007\n"))
        run.send("\n")
        assert "00007" not in board.wait_for("before", "done")


HOSTILE = r"""
seq 100000
printf '\033[%sm' "$(seq -s';' 40)"; printf '\033[0m\033[b\314\201\033[2147483647b\033[9;2r\033[99999S\033[r\033[99B'
printf '\033[6n\033[c\033]0;title\007\033]52;c;eA==\007\377\n'
printf '\346'; printf '\033[0m' >&2; printf '\274\242\n'
printf '%070d\n' 5
"""


def test_much_and_hostile_output_without_a_terminal(wks):
    wks.sh(HOSTILE)
    with Dashboard(wks) as board:
        title = board.ask("pane_title")
        board.keys("5")
        board.wait_for("stdout and stderr, the last", "漢", "\ufffd", re.compile(r"\D0{1,30}5\n"))
        assert board.ask("pane_title") == title and not board.tmux("list-buffers")
        board.resize(160, 45)
        board.wait_for("0" * 69 + "5")
        board.keys("/", *"99000", "Enter")
        board.wait_for("98999\n", "99001\n")
