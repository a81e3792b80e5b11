"""What holds on every tier: what is inside a sandbox, its template, and how it ends."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support import host, wait_until
from support.sandbox import assert_nothing_left, start_waiting
from support.wks import GIT_EMAIL, GIT_NAME, IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.slow_when_emulated

# Inside


@pytest.mark.essential
def test_the_guest_is_debian_with_tools_and_no_network_card(wks, repo):
    repo.write("hello.c", '#include <stdio.h>\nint main(void) { puts("compiled"); }\n')
    result = wks.sh(
        """. /etc/os-release; echo "$ID $VERSION_ID"
        cat /proc/sys/kernel/random/boot_id
        git --version >&2; curl --version >&2
        cp hello.c /tmp; cd /tmp; make -s hello; ./hello
        [ ! -d /sys/class/net ] || find /sys/class/net/*/ -maxdepth 1 -name device
        grep -wE '9p|virtiofs' /proc/mounts || true
        getent hosts localhost "$(uname -n)" >&2"""
    )
    system, boot, *rest = result.out.splitlines()
    assert (system, rest) == ("debian 13", ["compiled"])
    assert boot != Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert wks("show", "--json").json()["tier"] == wks.tier


@pytest.mark.essential
def test_the_command_runs_as_a_user_with_sudo_in_the_matching_folder(wks, repo):
    repo.commit({"src/deep er/a.txt": "a\n"})
    result = wks.sh('id -un; id -u; sudo -n id -u; pwd -P; ls; touch "$HOME/x"', "-q", cwd=repo / "src/deep er")
    assert result.out.splitlines() == ["dev", "1000", "0", "/workspaces/repo/src/deep er", "a.txt"]
    assert result.err == ""


def test_the_environment_is_clean(wks):
    outside = {
        "SSH_AUTH_SOCK": "/nonexistent/made-up-agent",
        "API_TOKEN": "made-up-token",
        "ASKED_FOR": "from the host",
        "TZ": "Asia/Tokyo",
        "TERM": "vt100",
    }
    script = """env; echo "zone=$(date +%z)"; echo "charmap=$(locale charmap)"
        git commit -q --allow-empty -m x; git log -1 --format='author=%an <%ae>'"""
    output = wks.sh(script, "-e", "ASKED_FOR", "-e", "GIVEN=a=b c", "-e", "EMPTY=", env=outside).out
    inside = dict(line.split("=", 1) for line in output.splitlines())
    expected = {
        "ASKED_FOR": "from the host",
        "GIVEN": "a=b c",
        "EMPTY": "",
        "TERM": "vt100",
        "HOME": "/home/dev",
        "zone": "+0900",
        "charmap": "UTF-8",
        "author": f"{GIT_NAME} <{GIT_EMAIL}>",
    }
    assert {name: inside.get(name) for name in expected} == expected
    assert "made-up" not in output and wks.env["HOME"] not in output


def test_the_users_ssh_agent_stays_outside(wks, tmp_path):
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(path := str(tmp_path / "agent"))
        agent.listen()
        agent.setblocking(False)
        script = f"test ! -e {path}; env; sudo find /tmp /run /home /workspaces -type s -name '*agent*'"
        seen = wks.sh(script, env={"SSH_AUTH_SOCK": path, "SSH_AGENT_PID": str(os.getpid())}).out
        assert "SSH_" not in seen and "agent" not in seen
        with pytest.raises(BlockingIOError):
            agent.accept()


def test_a_locale_that_the_image_lacks_still_gives_utf_8(wks):
    result = wks("run", "-q", "--", "bash", "-c", "locale charmap; perl -e 1", env={"LANG": "de_DE.UTF-8"})
    assert (result.out, result.err) == ("UTF-8\n", "")


def test_files_behave_as_on_a_real_disk(wks, repo):
    repo.commit({".gitignore": "*.bin\n/inner/\n", "old/a.txt": "a\n"})
    repo.write("plain.bin", os.urandom(1 << 20))
    with open(repo / "holes.bin", "wb") as holes:
        holes.seek(3 << 20)
        holes.write(b"middle")
        holes.truncate(8 << 20)
    script = """printf '#!/bin/sh\\necho one\\n' >tool; chmod +x tool; sed -i s/one/two/ tool; ./tool
        for file in plain.bin holes.bin; do for n in 1 2 3; do
            dd if=/dev/urandom of=$file bs=4k count=3 seek=${n}00 conv=notrunc status=none
            cp $file /tmp/copy; cmp $file /tmp/copy
        done; done
        git mv old new; git status --porcelain
        mkdir inner; cd inner; pwd -P; git init -q"""
    result = wks.sh(script, "--apply", "--include", "plain.bin", "--include", "holes.bin")
    assert result.out.splitlines() == ["two", "R  old/a.txt -> new/a.txt", "?? tool", "/workspaces/repo/inner"]
    assert subprocess.check_output([repo / "tool"]) == b"two\n"
    assert (repo / "tool").stat().st_uid == os.getuid()
    assert repo.read("new/a.txt") == "a\n" and not (repo / "old/a.txt").exists()


@pytest.mark.tiers("ns")
def test_an_unknown_package_is_named(wks):
    wks.configure(packages=["wks-no-such-package"])
    result = wks("run", "--", "true", env=network_env(), timeout=IMAGE_TIMEOUT, status=125)
    assert "wks-no-such-package" in result.err


# Templates


@pytest.mark.essential
def test_a_run_leaves_no_mark_on_the_next_or_on_the_template(wks):
    def checksums():
        # A VM's memory, or the names and times in an ns template.
        script = 'find "$@" -name ram -exec cksum {} + -o -path "*/upper/*" -printf "%p %T@\\n"'
        return subprocess.run(["sh", "-c", script, "sh", *wks.templates()], capture_output=True).stdout

    wks("run", "--", "true")
    before = checksums()
    assert before
    wks.sh("sudo touch /etc/mark; touch ~/mark /tmp/mark /dev/shm/mark mark; sync")
    wks.sh('for f in /etc/mark ~/mark /tmp/mark /dev/shm/mark mark; do test ! -e "$f"; done')
    assert wks("show", "--json").json()["start"] != "built"
    assert checksums() == before
    assert_nothing_left(wks)


@pytest.mark.parametrize("clones", [6, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.essential
def test_every_clone_has_its_own_randomness_and_identity(wks, clones):
    wks("run", "--", "true")
    # The first bytes that a clone draws are the likeliest to repeat.
    ids = ("/proc/sys/kernel/random/uuid", "/proc/sys/kernel/random/boot_id", "/etc/machine-id")
    draws = []
    for _ in range(clones):
        drawn = wks("run", "--", "head", "-qc", "16", "/dev/urandom", *ids).stdout
        draws += [drawn[at : at + 16] for at in range(0, len(drawn), 16)]
    assert len(set(draws)) == clones * 4


def test_a_long_and_odd_home_works_and_its_template_is_reused(make_wks, tmp_path, repo, tier, image):
    wks = make_wks(tmp_path / ("a b,c=d:" + "x" * 200), repo, tier)
    starts = []
    for _ in range(2):
        assert wks("run", "--", "cat", "README.md").out == "hello\n"
        starts.append(wks("show", "--json").json()["start"])
    assert starts == ["built", "restored"]


@pytest.mark.parametrize("count", [4, pytest.param(12, marks=pytest.mark.slow)])
def test_first_runs_at_once_share_one_template(fresh_wks, count):
    wks = fresh_wks
    runs = [wks.start("run", "--name", f"n{n}", "--", "sh", "-c", f"echo {n} >file{n}; ls") for n in range(count)]
    for n, process in enumerate(runs):
        out, err = process.communicate(timeout=600)
        assert (process.returncode, out) == (0, b"README.md\nfile%d\n" % n), err
        assert wks("show", f"n{n}", "--json").json()["exit_code"] == 0
        assert f"file{n}" in wks("trace", f"n{n}").out
    assert len(wks.templates()) == 1
    assert_nothing_left(wks)


def test_being_killed_at_any_point_needs_no_reset(fresh_wks):
    earlier = frozenset(process.pid for process in host.processes())
    wks = fresh_wks
    for delays in ([0.01, 0.1, 0.5, 2], [0.01, 0.03, 0.1, 0.2, 0.4]):  # building, then cloning
        for delay in delays:
            process = wks.start("run", "--", "touch", "x")
            time.sleep(delay)
            host.end_descendants(spare=earlier)
            process.communicate()
        assert wks("run", "--", "cat", "README.md").out == "hello\n"
        assert_nothing_left(wks)
        assert len(wks.templates()) == 1


# Endings


@pytest.mark.essential
def test_a_sandbox_dies_with_its_supervisor_and_other_runs_go_on(wks):
    bystander, _, _ = start_waiting(wks)
    client, supervisor, sandbox = start_waiting(wks)
    os.kill(supervisor.pid, signal.SIGKILL)
    wait_until(lambda: not sandbox.alive(), "the sandbox to die")
    assert client.wait(60) == 125
    wks("run", "--", "true")
    wait_until(lambda: len(wks.sandboxes()) == 1, "the dead run's folder to go")
    assert bystander.communicate(b"still here\n", 60)[0] == b"still here\n"
    assert bystander.returncode == 0
    assert_nothing_left(wks)
