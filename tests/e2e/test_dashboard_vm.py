"""The dashboard's views of a run in a VM."""

import re

import pytest
from support.dashboard import Dashboard

pytestmark = [pytest.mark.tiers("emulated", "kvm"), pytest.mark.slow_when_emulated]


def test_a_run_is_watched_answered_and_applied(net, repo):
    shell = net.shell("--ask", "--name", "job")
    with Dashboard(net.wks, 120, 40) as board:
        shell("/bin/echo fresh >made.txt")
        board.wait_for(re.compile(r"~exec .*echo fresh"), re.compile(r"~(write|create) .*made.txt"))

        shell.begin_curl(f"{net.http}/asked")
        board.keys("2")
        board.wait_for("1 request waiting", "WAIT")
        board.keys("a")
        board.wait_for("o once")
        board.keys("o")
        assert shell.reply().status == 200
        board.wait_for(re.compile(rf"allow +localhost:{net.servers.http} +1 "))

        board.keys("3")
        board.wait_for("This run has no database")
        board.keys("5")
        board.wait_for("--reply 200")
        board.keys("4")
        board.wait_for("A made.txt", "+ fresh", "so far")
        board.keys("A")
        board.wait_for("y apply")
        board.keys("y")
        board.wait_for("1 file changed")
        assert repo.read("made.txt") == "fresh\n"
    shell.end()
