"""Sandboxes that outlive their command or their terminal."""

import os
import signal
import subprocess

import pytest

from support.host import processes, read_line, wait_until


def state(wks, run="last"):
    return wks("show", run, "--json").json()["state"]


def test_a_kept_sandbox_takes_more_commands_until_it_is_stopped(wks, repo):
    first = wks.sh("echo one >note; echo private >~/scratch; exit 3", "--keep", "--name", "k", "-e", "A=1", status=3)
    assert "keeps its sandbox" in first.err and state(wks) == "kept"
    script = "cat ~/scratch; echo $A $B; cat >>note; exit 4"
    assert wks("exec", "-e", "B=2", "k", "--", "sh", "-c", script, input="two\n", status=4).out == "private\n1 2\n"
    assert "timed out" in wks("exec", "--timeout", "1s", "k", "sleep", "900", status=124).err
    assert wks("shell", "k", input="pwd\n").out == "/workspaces/repo\n"
    assert "+two" in wks("diff", "k").out
    assert "is still kept" in wks("run", "--name", "k", "--", "true", status=125).err
    wks("stop", "k")
    assert state(wks, "k") == "done" and wks("show", "k", "--json").json()["exit_code"] == 3
    wait_until(lambda: not wks.sandboxes(), "the sandbox to go")
    assert wks("continue", "k", "--", "cat", "/home/dev/scratch").out == "private\n"
    wks("stop", "k")
    wks("apply", "k")
    assert repo.read("note") == "one\ntwo\n"


def test_a_run_without_a_sandbox_says_how_to_go_on(wks):
    wks.sh("true")
    assert "wks continue" in wks("exec", "last", "--", "true", status=125).err
    assert "wks trace" in wks("attach", status=125).err
    assert "before RUN" in wks("continue", "last", "--name", "x", "--", "true", status=125).err
    assert "needs a command" in wks("exec", "last", status=125).err


def test_a_detached_run_is_recorded_attached_to_and_stopped(wks):
    script = "cat; echo early; until [ -e /tmp/go ]; do sleep 0.1; done; echo late; echo work >note; sleep 900"
    run = wks.sh(script, "--detach").out.strip()
    wait_until(lambda: "early" in wks("trace", run, "--kind", "output").out, "its first output")
    attached = wks.start("attach", run)
    wks("exec", run, "--", "sh", "-c", "sleep 1; touch /tmp/go")
    assert read_line(attached.stdout) == b"late\n"
    wait_until(lambda: "+work" in wks("diff", run).out, "the file")
    wks("stop", run)
    assert attached.wait(60) == 128 + signal.SIGTERM
    assert state(wks, run) == "done" and "+work" in wks("diff", run).out


def test_a_kept_shell_survives_its_terminal(wks):
    terminal = wks.spawn("run", "--keep", "--name", "s", "-e", "PS1=ready> ", "--", "sh")
    terminal.expect("ready> ")
    terminal.send("x=remembered; echo set-$?\n")
    terminal.expect("set-0")
    os.kill(terminal.process.pid, signal.SIGHUP)
    terminal.wait()
    assert state(wks, "s") == "running"

    terminal = wks.spawn("attach", "s", rows=30, columns=90)
    wait_until(lambda: terminal.modes() != terminal.initial_modes, "raw mode")
    terminal.send("echo $x; stty size\n")
    terminal.expect(r"remembered\s+30 90")
    terminal.send("\x1d")
    terminal.expect("goes on in the background")
    assert terminal.wait() == 0 and terminal.modes() == terminal.initial_modes

    terminal = wks.spawn("continue", "s")
    wait_until(lambda: terminal.modes() != terminal.initial_modes, "raw mode")
    terminal.send("exit 5\n")
    assert terminal.wait() == 5 and state(wks, "s") == "kept"


def test_files_and_folders_are_copied_both_ways(wks, tmp_path):
    wks.sh("mkdir -p out/deep; echo made >out/deep/f; chmod +x out/deep/f; ln -s /etc/passwd out/link", "--keep")
    wks("cp", "last:out", tmp_path / "got")
    assert (tmp_path / "got/deep/f").read_text() == "made\n" and os.access(tmp_path / "got/deep/f", os.X_OK)
    assert os.readlink(tmp_path / "got/link") == "/etc/passwd"
    wks("cp", ":out/deep/f", tmp_path)
    assert (tmp_path / "f").read_text() == "made\n"
    wks("cp", tmp_path / "got", "last:/home/dev")
    wks("cp", tmp_path / "f", "last:renamed")
    assert wks("exec", "--", "cat", "/home/dev/got/deep/f", "renamed").out == "made\nmade\n"
    assert "has no" in wks("cp", "last:missing", tmp_path, status=1).err
    assert "RUN:PATH" in wks("cp", "a", "b", status=2).err

    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "trap/out").mkdir(parents=True)
    (tmp_path / "trap/out/deep").symlink_to(tmp_path / "elsewhere")
    wks("cp", "last:out", tmp_path / "trap", status=1)
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.tiers("ns")
@pytest.mark.parametrize("flags, after", [((), "done"), (("--keep",), "paused")])
def test_a_shutdown_loses_no_work(wks, flags, after):
    client = wks.start("run", *flags, "--", "sh", "-c", "echo work >note; echo ready; sleep 900")
    read_line(client.stdout)
    os.kill(next(p.pid for p in processes(client.pid) if p.is_supervisor), signal.SIGTERM)
    client.wait(60)
    assert state(wks) == after and "+work" in wks("diff").out


@pytest.mark.tiers("ns")
def test_changes_that_cannot_be_saved_stay_on_the_disk(wks, repo):
    client = wks.start("run", "--", "sh", "-c", "echo work >note; echo ready; cat", stdin=subprocess.PIPE)
    read_line(client.stdout)
    (repo / ".git/refs/wks").mkdir(mode=0o500)
    err = client.communicate(timeout=60)[1].decode()
    (repo / ".git/refs/wks").chmod(0o700)
    assert client.returncode == 125 and "its disk is kept" in err
    assert "--force" in wks("rm", "last", status=1).err
    assert wks("exec", "last", "cat", "note").out == "work\n"
    assert "+work" in wks("diff").out


@pytest.mark.tiers("ns")
def test_a_resumed_run_obeys_newer_deny_rules(wks):
    wks.sh("true", "--keep", "--allow", "localhost:9")
    wks("pause")
    wks.configure(deny=["localhost"])
    out = wks("exec", "last", "curl", "-s", "-o/dev/null", "-w%{http_code}", "http://host.wks.internal:9/").out
    assert out == "403"


@pytest.mark.tiers("emulated", "kvm")
def test_a_run_that_had_a_vm_continues_in_one(wks):
    wks.sh("true")
    wks("continue", env={"WKS_ISOLATION": "ns"})
    assert wks("show", "--json").json()["tier"] != "ns"
