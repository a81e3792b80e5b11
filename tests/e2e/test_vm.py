"""The VM: what is inside it, its limits, its template, and the jail around QEMU."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import Repo, host, processes, read_line, wait_until
from support.wks import GIT_EMAIL, GIT_NAME, IMAGE_TIMEOUT, network_env

# One size for every test of limits, so that they share a template.
SMALL = ("--cpus", "1", "--memory", "512M", "--disk", "1G")
SHOW_SIZE = "nproc; sed -n 's/^MemTotal: *//p' /proc/meminfo; df -k --output=size . | tail -n 1"


def assert_small(result):
    cpus, memory_kb, _, disk_kb = result.out.split()
    assert int(cpus) == 1
    assert 400 << 10 < int(memory_kb) <= 512 << 10
    assert 800 << 10 < int(disk_kb) <= 1024 << 10


def start_waiting(wks, **options):
    """Starts a run that lasts until its stdin closes. Returns the client, the supervisor and QEMU."""
    client = wks.start("run", "--", "sh", "-c", "echo ready; cat", stdin=subprocess.PIPE, **options)
    read_line(client.stdout)
    tree = processes(client.pid)
    (qemu,) = [p for p in tree if p.is_qemu]
    return client, next(p for p in tree if p.is_supervisor), qemu


def assert_nothing_left(wks):
    wait_until(lambda: not any(p.is_qemu or p.is_supervisor for p in processes()), "every sandbox to end")
    assert wks.sandboxes() == []


# Inside


def test_the_guest_is_debian_with_tools_and_no_network_card(wks, repo):
    repo.write("hello.c", '#include <stdio.h>\nint main(void) { puts("compiled"); }\n')
    result = wks.sh(
        """. /etc/os-release; echo "$ID $VERSION_ID"
        cat /proc/sys/kernel/random/boot_id
        git --version >&2; curl --version >&2
        cp hello.c /tmp; cd /tmp; make -s hello; ./hello
        find /sys/class/net/*/ -maxdepth 1 -name device
        grep -wE '9p|virtiofs' /proc/mounts || true
        getent hosts localhost "$(uname -n)" >&2"""
    )
    system, boot, *rest = result.out.splitlines()
    assert (system, rest) == ("debian 13", ["compiled"])
    assert boot != Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert wks("show", "--json").json()["tier"] == wks.tier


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


def test_the_setting_packages_adds_programs(wks):
    wks.sh("! command -v jq")
    wks.configure(packages=["jq"])
    assert wks("run", "--", "jq", "-n", "1 + 1", env=network_env(), timeout=IMAGE_TIMEOUT).out == "2\n"


def test_an_unknown_package_is_named(wks):
    wks.configure(packages=["wks-no-such-package"])
    result = wks("run", "--", "true", env=network_env(), timeout=IMAGE_TIMEOUT, status=125)
    assert "wks-no-such-package" in result.err


# Limits


def test_flags_set_the_size(wks):
    assert_small(wks.sh(SHOW_SIZE, *SMALL))


def test_settings_from_both_places_set_the_size(wks, repo):
    wks.configure(cpus=1, disk="1G", memory="3G")
    repo.write(".devcontainer/devcontainer.json", json.dumps({"customizations": {"wks": {"memory": "512M"}}}))
    assert_small(wks.sh(SHOW_SIZE))


def test_running_out_of_memory_is_named(wks):
    result = wks.sh("echo early >note; exec tail /dev/zero", *SMALL, status=137)
    assert "out of memory" in result.err
    assert "+early" in wks("diff").out


@pytest.mark.parametrize("file", ["filler", "$HOME/filler"])
def test_running_out_of_disk_is_named(wks, repo, file):
    repo.commit({".gitignore": "filler\n"})
    # Large steps by fallocate, since writing a gigabyte is slow without KVM.
    script = f"""echo early >note
        fallocate -l $(($(df -k --output=avail "$(dirname "{file}")" | tail -n 1) - 8192))k "{file}"
        head -c 300M /dev/zero >>"{file}" """
    assert "out of disk space" in wks.sh(script, *SMALL, status=1).err
    assert "+early" in wks("diff").out


# Templates


def test_a_run_leaves_no_mark_on_the_next_or_on_the_template(wks):
    def checksums():
        return subprocess.check_output(["cksum", *(template / "ram" for template in wks.templates())])

    wks("run", "--", "true")
    before = checksums()
    wks.sh("sudo touch /etc/mark; touch ~/mark /tmp/mark /dev/shm/mark mark; sync")
    wks.sh('for f in /etc/mark ~/mark /tmp/mark /dev/shm/mark mark; do test ! -e "$f"; done')
    assert wks("show", "--json").json()["start"] != "built"
    assert checksums() == before
    assert_nothing_left(wks)


def test_every_clone_has_its_own_randomness(wks):
    wks("run", "--", "true")
    draws = [wks("run", "--", "head", "-c", "16", "/dev/urandom").stdout for _ in range(10)]
    draws += [wks("run", "--", "cat", "/proc/sys/kernel/random/uuid").stdout for _ in range(10)]
    assert len(set(draws)) == 20


def test_a_clone_has_the_hosts_time(wks):
    wks("run", "--", "true")
    saved = max((template / "ram").stat().st_mtime for template in wks.templates())
    time.sleep(max(0, saved + 6 - time.time()))
    process = wks.start("run", "--", "sh", "-c", "echo ready; read -r go; date +%s.%N", stdin=subprocess.PIPE)
    read_line(process.stdout)
    before = time.time()
    inside = float(process.communicate(b"\n", 60)[0])
    assert before - 2 <= inside <= time.time() + 2


def test_a_long_and_odd_home_works_and_its_template_is_reused(make_wks, tmp_path, repo, tier, image):
    wks = make_wks(tmp_path / ("a b,c=d:" + "x" * 200), repo, tier)
    starts = []
    for _ in range(2):
        assert wks("run", "--", "cat", "README.md").out == "hello\n"
        starts.append(wks("show", "--json").json()["start"])
    assert starts == ["built", "restored"]


def test_twelve_first_runs_at_once_share_one_template(fresh_wks):
    wks = fresh_wks
    runs = [wks.start("run", "--name", f"n{n}", "--", "sh", "-c", f"echo {n} >file{n}; ls") for n in range(12)]
    for n, process in enumerate(runs):
        out, err = process.communicate(timeout=600)
        assert (process.returncode, out) == (0, b"README.md\nfile%d\n" % n), err
        assert wks("show", f"n{n}", "--json").json()["exit_code"] == 0
        assert f"file{n}" in wks("trace", f"n{n}").out
    assert len(wks.templates()) == 1
    assert_nothing_left(wks)


def test_being_killed_at_any_point_needs_no_reset(fresh_wks):
    wks = fresh_wks
    for delays in ([0.01, 0.1, 0.5, 2], [0.01, 0.03, 0.1, 0.2, 0.4]):  # building, then cloning
        for delay in delays:
            process = wks.start("run", "--", "touch", "x")
            time.sleep(delay)
            host.end_descendants()
            process.communicate()
        assert wks("run", "--", "cat", "README.md").out == "hello\n"
        assert_nothing_left(wks)
        assert len(wks.templates()) == 1


def test_a_damaged_template_is_built_again(fresh_wks):
    fresh_wks("run", "--", "true")
    (template,) = fresh_wks.templates()
    (template / "ram").unlink()
    assert fresh_wks("run", "--", "cat", "README.md").out == "hello\n"


# The jail


def test_qemu_is_filtered_and_holds_nothing_of_the_users(wks):
    _, _, qemu = start_waiting(wks, env={"API_TOKEN": "made-up-token"})
    proc = Path(f"/proc/{qemu.pid}")
    for thread in (proc / "task").iterdir():
        status = host.Process(int(thread.name), qemu.pid, ()).status()
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
    own_filters = int(host.Process(os.getpid(), 0, ()).status()["Seccomp_filters"])
    assert int(qemu.status()["Seccomp_filters"]) > own_filters
    assert not {"-netdev", "-virtfs", "-fsdev"} & set(qemu.argv)
    assert b"made-up-token" not in (proc / "environ").read_bytes()
    held = [os.readlink(fd) for fd in (proc / "fd").iterdir()]
    assert [path for path in held if path.startswith((str(wks.cwd.path), str(wks.home / "state")))] == []


def test_qemu_sees_no_network_and_no_home(wks, repo):
    if subprocess.run(["unshare", "--user", "--map-root-user", "--net", "--mount", "true"]).returncode:
        pytest.skip("this machine allows no user namespaces")
    _, _, qemu = start_waiting(wks)
    proc = Path(f"/proc/{qemu.pid}")
    assert os.readlink(proc / "ns/net") != os.readlink("/proc/self/ns/net")
    assert (proc / "net/route").read_text().splitlines()[1:] == []
    assert os.listdir(proc / "root")
    for private in (f"{wks.env['HOME']}/.gitconfig", repo / "README.md", wks.home / "state"):
        assert os.path.exists(private) and not os.path.exists(f"{proc}/root{private}")


def test_qemu_dies_with_its_supervisor_and_other_runs_go_on(wks):
    bystander, _, _ = start_waiting(wks)
    client, supervisor, qemu = start_waiting(wks)
    os.kill(supervisor.pid, signal.SIGKILL)
    wait_until(lambda: not qemu.alive(), "QEMU to die")
    assert client.wait(60) == 125
    wks("run", "--", "true")
    wait_until(lambda: len(wks.sandboxes()) == 1, "the dead run's folder to go")
    assert bystander.communicate(b"still here\n", 60)[0] == b"still here\n"
    assert bystander.returncode == 0
    assert_nothing_left(wks)


def test_a_guest_that_goes_down_is_reported(wks):
    result = wks.sh("echo b | sudo tee /proc/sysrq-trigger; sleep 900", status=125)
    assert "wks:" in result.err
    assert_nothing_left(wks)


def test_asking_for_kvm_never_gives_less(cli, repo):
    if host.why_unusable("kvm") is None:
        pytest.skip("KVM is usable here")
    result = cli("run", "--isolation", "kvm", "--", "echo", "ran", cwd=repo, status=125)
    assert "kvm" in result.err.lower() and result.out == ""


@pytest.mark.slow
def test_wks_builds_itself_and_passes_its_unit_tests(wks, source_dir, tmp_path, env):
    checkout = Repo(tmp_path / "wks", env).init()
    shutil.copytree(source_dir, checkout, symlinks=True, dirs_exist_ok=True)
    checkout.commit()
    result = wks(
        *("run", "--isolation", "vm", "--", "make", "-j2", "all", "test-unit"),
        cwd=checkout,
        env=network_env() | {"WKS_ISOLATION": None},
        timeout=3 * 3600,
    )
    assert result.out.count("== build/unit/") == len(list(source_dir.glob("tests/unit/test_*.c")))
    assert "PASSED" in result.out + result.err
