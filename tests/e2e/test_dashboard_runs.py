"""The dashboard's list of runs, its actions, and its view of the pool."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import host
from support.dashboard import Dashboard
from test_pool import configure
from test_record import Record

pytestmark = pytest.mark.tiers("ns")

FAR = "/far" * 15 + "/away"  # fits on a line only if the page has the whole window


def row(*words):
    return re.compile(" +".join(words))


def selected(board, *wanted):
    """Waits until the page of facts has these."""
    board.keys("i")
    screen = board.wait_for("Duration", *wanted)
    board.keys("Escape")
    board.wait_gone("Duration")
    return screen


def confirm(board, key, *question):
    board.keys(key)
    board.wait_for(lambda screen: all(word in screen for word in question))
    board.keys("y")


def test_many_runs_live_first_and_the_selection_sticks(cli):
    record = Record(cli)
    record.db.execute("BEGIN")
    record.run("aaaa0001", name="oldest", command='["make","needle"]', exit_code=3, repo=FAR, tier="kvm")
    for _ in range(3):
        for _ in range(400):
            record.event("model", event="text", text='"input_tokens": 9')
        record.event("model", event="response", input_tokens=1000, output_tokens=100)
    lock = record.live_run("bbbb0002")
    record.event("model", event="response", input_tokens=400, output_tokens=20)
    busy = record.number
    for number in range(10000):
        record.run(f"{number:08x}", started=record.now - 2 * 3600 * 10**9)
    record.db.execute("COMMIT")

    with Dashboard(cli) as board:
        board.wait_for(re.compile(r"•bbbb0002 +make +(now|\dm).*\n.*0000270f +make +ok"), "420 tok")
        record.number, record.seq = busy, 1
        record.event("model", event="response", input_tokens=70, output_tokens=7)
        board.wait_for("497 tok")
        board.keys("j")
        board.wait_for(row("elsewhere", "ns", "2h"))
        record.run("cccc0003")
        board.wait_for("cccc0003")
        selected(board, row("Run", "0000270f"))
        lock.close()
        board.wait_gone("bbbb0002")
        selected(board, row("Run", "0000270f"))

        board.type("/Make Needle\r")
        board.wait_for(re.compile(r"bbbb0002 .*cut off.*\n.*oldest .*exit 3"), "3.3k tok")
        record.db.execute("DELETE FROM run WHERE id = '00000001'")
        board.wait_gone("00000001")
        selected(board, row("Name", "oldest"), row("Repo", FAR), row("Tier", "kvm"), row("Tokens", "3300"))
    record.db.close()


def test_actions_ask_before_they_lose_something(wks):
    with Dashboard(wks) as board:
        board.wait_for("No runs yet")
        wks.sh("echo one > made.txt; sleep 600", "--detach", "--keep", "--name", "job")
        board.wait_for(re.compile("•job +echo"))
        board.keys("s")
        board.wait_gone("q quit")
        board.type("echo in-$(cat made.txt)\r")
        board.wait_for("in-one")
        board.type("exit\r")
        board.wait_for("q quit")

        confirm(board, "p", "Pause job?", "processes")
        board.wait_for(re.compile("job .*paused"), "is paused")
        board.keys("p")
        board.wait_for(re.compile("job .*kept"), "is live")
        board.keys("F")
        fork = re.search(r"run (\w+) is a fork", board.wait_for("is a fork"))[1]
        confirm(board, "x", f"Stop {fork}?", "kept")
        board.wait_for("is stopped")

        board.keys("X")
        board.wait_for(f"Remove {fork}?", "unapplied", "sandbox")
        board.keys("n")
        board.wait_gone("Remove")
        assert "+one" in wks("diff", fork).out
        confirm(board, "X", f"Remove {fork}?")
        board.wait_for("removed run")
        assert "there is no run" in wks("show", fork, status=1).err
    assert wks("show", "job", "--json").json()["state"] == "kept"


def test_a_stopped_supervisor_holds_up_no_other_run(net):
    wks = net.wks
    wks.sh("sleep 600", "--detach", "--name", "stuck")
    (supervisor,) = [process for process in host.processes() if process.is_supervisor]
    wks.freeze(supervisor.pid)
    shell = net.shell("--ask", "--name", "asker")
    shell("(while :; do :; done) >/dev/null 2>&1 &")
    with Dashboard(wks, 160, 45) as board:
        shell.begin_curl(net.http)
        board.wait_for(re.compile(r"! asker .*waiting"), "1 request waiting")
        wks("net", "deny", net.http, "--once", "--run", "asker")
        board.wait_gone("waiting")
        wks("net", "block", "asker")
        board.wait_for(re.compile(r"asker .*blocked +\w+ +[1-9]\d*% +[\d.]+M"), re.compile("stuck .*silent"))
        sockets = [fd for fd in Path(f"/proc/{board.pid}/fd").iterdir() if fd.is_socket()]
        assert len(sockets) <= 3
        os.kill(supervisor.pid, signal.SIGCONT)
        board.wait_for(re.compile("stuck .*running"))
        os.kill(supervisor.pid, signal.SIGKILL)
        board.wait_for(re.compile("stuck .*cut off"))


def test_the_pool_is_followed_across_daemons(wks, repo):
    del wks.env["WKS_POOL"]
    with Dashboard(wks, env={"LANG": "C"}) as board:
        board.keys("6")
        board.wait_for("pool at rest", "None. A run")
        assert not (wks.home / "state/daemon/socket").exists()
        wks("pool", "warm")
        board.wait_for(re.compile(r"ns +pool 1 warm, [\d.]+ MB"), "1/1 warm", "asked for it")
        wks("run", "--", "true")
        board.wait_for("100% hits", re.compile(r"Start times\n.* _\n.*median \d"), row("warm", "1 run,"))
        assert wks("trace", "--json").json_lines()[0]["startup"] > 0

        daemon = wks("pool", "--json").json()["pid"]
        wks.freeze(daemon)
        wks("run", "--", "true")
        board.wait_for("pool does not answer", row("median", r"\S+", "latest"))
        os.kill(daemon, signal.SIGKILL)
        board.wait_for("pool at rest")
        wks("pool", "warm")
        board.wait_for(re.compile("pool [1-9] warm"))
        wks("daemon", "stop")
        board.wait_for("pool at rest")


def test_a_build_shows_its_step_and_its_failure(wks, repo):
    del wks.env["WKS_POOL"]
    with Dashboard(wks, 160, 45) as board:
        board.keys("6")
        board.wait_for("pool at rest")
        configure(repo, setup=["echo the-$((6 * 7)); exit 7"])
        wks("pool", "warm", status=1)
        board.wait_for("failing", "the-42", "tries again")
        configure(repo, setup=["sleep 600"])
        with wks.start("pool", "warm") as warming:
            board.wait_for(", building", re.compile(r"building for \d+s: .*sleep 600"))
            wks("daemon", "stop")
            warming.communicate()


@pytest.mark.parametrize("pattern", ["state", "state/wks.db*"])
def test_a_deleted_record_is_told_and_the_next_one_shown(cli, pattern):
    def record_run(name):
        record = Record(cli)
        record.run("aaaa0001", name=name)
        return record

    record_run("former").db.close()
    with Dashboard(cli) as board:
        board.wait_for("former")
        subprocess.run(["rm", "-r", *cli.home.glob(pattern)], check=True)
        board.wait_for("was deleted")
        assert not list(cli.home.glob(pattern))
        record = record_run("latter")
        board.wait_for("latter", lambda screen: "former" not in screen and "deleted" not in screen)
        record.run("bbbb0002")
        board.wait_for("bbbb0002")
    record.db.close()


def test_looking_at_a_kept_run_does_not_put_off_its_pause(wks):
    wks.sh("echo one > made.txt", "--keep", "--name", "job")
    with Dashboard(wks) as board:
        board.keys("4")
        board.wait_for(row("made.txt", r"\+1"))

        def stays_idle():
            wks("diff", "job")  # asks what the view does, and more often
            idle = re.search(r"Idle +([\d.]+)s", selected(board))
            return idle and float(idle[1]) >= 3  # longer than from one question for its status to the next

        host.wait_until(stays_idle, "a run that stays idle")
