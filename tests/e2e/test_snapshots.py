"""Checkpoints, forks and pauses: memory and disk on a VM, files on ns."""

import shutil
import signal
import time

import pytest

from support import host
from support.host import read_line, wait_until

# The count is in the shell's memory alone, and each line written to the FIFO raises it.
COUNTER = "mkfifo /tmp/up; echo ready; n=0; while read _ </tmp/up; do n=$((n+1)); echo $n >/tmp/n; echo count $n; done"
COUNT = "rm -f /tmp/n; echo >/tmp/up; until [ -s /tmp/n ]; do sleep 0.05; done; cat /tmp/n"
IDENTITY = "cat /etc/machine-id /proc/sys/kernel/random/boot_id; od -An -N16 -tx8 /dev/urandom"
ODD_FILES = """
cd; mkdir d; echo a >d/a; ln d/a hard; ln -s nowhere soft; mkfifo fifo; chmod 4750 hard; truncate -s 1G sparse
touch -h -d @1000000000.5 soft hard d; chmod 500 d
"""
LIST_ODD_FILES = "cd; stat -c '%N %F %a %u %h %s %y' d d/a hard soft fifo sparse; du -m sparse"


def sh(wks, run, script):
    return wks("exec", run, "--", "sh", "-ec", script).out


def state(wks, run):
    return wks("show", run, "--json").json()["state"]


def changed(wks, run):
    return sorted(line.split(" b/")[1] for line in wks("diff", run).out.splitlines() if line.startswith("diff --git"))


def start_counter(wks):
    wks.sh(COUNTER, "--detach", "--keep", "--name", "k")
    wait_until(lambda: "ready\\n" in wks("trace", "k", "--kind", "output", "--json").out, "the command to start")


def remove_templates(wks):
    for template in wks.templates():
        host.remove_tree(template)
    assert not wks.templates()


@pytest.mark.slow_when_emulated
def test_files_and_changes_come_back_exactly(wks, repo):
    repo.write("mine.txt", "from before the run\n")
    repo.write("same-size.txt", "old\n")
    repo.write("doomed.txt", "old\n")
    wks.sh("rm README.md; echo one >note; " + ODD_FILES, "--keep", "--name", "k")
    odd = sh(wks, "k", "echo new >same-size.txt; rm doomed.txt; " + LIST_ODD_FILES)
    wks("checkpoint", "k", "first")
    sh(wks, "k", "echo two >note; echo later >later; echo back >README.md; rm ~/hard")
    wks("rollback", "k", "first")
    assert sh(wks, "k", "cat note; ls") == "one\nmine.txt\nnote\nsame-size.txt\n"
    assert sh(wks, "k", LIST_ODD_FILES) == odd
    assert changed(wks, "k") == ["README.md", "doomed.txt", "note", "same-size.txt"]

    wks("fork", "k", "--name", "f", "--from", "before-rollback")
    assert sh(wks, "f", "cat note README.md; rm mine.txt") == "two\nback\n"
    assert changed(wks, "f") == ["README.md", "doomed.txt", "later", "mine.txt", "note", "same-size.txt"]
    assert sh(wks, "k", "cat mine.txt") == "from before the run\n"


def test_a_checkpoint_disturbs_no_command(wks):
    run = wks.start("run", "--name", "k", "--", "sh", "-c", "echo ready; exec seq 300000")
    assert read_line(run.stdout) == b"ready\n"
    wks("checkpoint", "k", "midway")
    assert run.communicate(timeout=120)[0].split() == [b"%d" % n for n in range(1, 300001)]
    assert run.returncode == 0


@pytest.mark.tiers("kvm", "emulated")
def test_a_vm_keeps_its_running_command(wks):
    start_counter(wks)
    assert sh(wks, "k", COUNT) == "1\n"
    wks("pause", "k")
    wait_until(lambda: not any(process.is_qemu for process in host.processes()), "QEMU to end")
    wks("resume", "k")
    assert state(wks, "k") == "running"
    assert sh(wks, "k", COUNT) == "2\n"
    wait_until(lambda: "count 2" in wks("trace", "k", "--kind", "output").out, "its output")
    before = time.time()
    assert before - 1 < float(sh(wks, "k", "date +%s.%N")) < time.time() + 1
    wks("stop", "k")
    assert wks("show", "k", "--json").json()["exit_code"] == 128 + signal.SIGTERM


@pytest.mark.slow_when_emulated
@pytest.mark.tiers("kvm", "emulated")
def test_memory_is_rolled_back_and_forked(wks):
    start_counter(wks)
    assert sh(wks, "k", COUNT) == "1\n"
    wks("checkpoint", "k", "one")
    assert [sh(wks, "k", COUNT) for _ in range(2)] == ["2\n", "3\n"]
    wks("rollback", "k", "one")
    assert sh(wks, "k", COUNT) == "2\n"
    wks("fork", "k", "--name", "f")
    assert [sh(wks, run, COUNT) for run in "ffk"] == ["3\n", "4\n", "3\n"]


@pytest.mark.slow_when_emulated
def test_forks_differ_in_randomness_and_ids(wks):
    wks.sh("true", "--keep", "--name", "k")
    wks("checkpoint", "k", "same")
    for name in "ab":
        wks("fork", "k", "--name", name, "--from", "same")
    assert len({line for run in "kab" for line in sh(wks, run, IDENTITY).splitlines()}) == 9


@pytest.mark.slow_when_emulated
def test_a_paused_run_outlives_its_template_and_an_upgrade(fresh_wks, repo, tmp_path):
    wks = fresh_wks
    repo.write("mine.txt", "from before the run\n")
    start_counter(wks)
    sh(wks, "k", "echo private >~/scratch; echo one >note")
    wks("pause", "k")
    wait_until(lambda: not wks.sandboxes(), "the sandbox to go")
    remove_templates(wks)
    assert ("not its processes" in wks("resume", "k").err) == (wks.tier == "ns")
    assert sh(wks, "k", "cat ~/scratch; echo two >>note") == "private\n"
    wks("pause", "k")

    wks.binary = shutil.copy(wks.binary, tmp_path / "wks")
    assert ("not its processes" in wks("resume", "k").err) == (wks.tier != "ns")
    assert state(wks, "k") == "kept"
    assert sh(wks, "k", "cat ~/scratch note; test -s README.md; rm mine.txt") == "private\none\ntwo\n"
    assert changed(wks, "k") == ["mine.txt", "note"]


@pytest.mark.slow_when_emulated
@pytest.mark.tiers("kvm", "emulated")
def test_damaged_memory_leaves_the_disk(wks):
    wks.sh("echo private >~/scratch", "--keep", "--name", "k")
    wks("pause", "k")
    memory = wks.home / "cache/kept" / wks("show", "k", "--json").json()["id"] / "sandbox/machine/memory"
    with open(memory, "r+b") as file:
        file.truncate(1 << 20)
    wks("resume", "k")
    assert sh(wks, "k", "cat ~/scratch") == "private\n"
