"""The VM: its builder, its limits, its template, and the jail around QEMU."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from support import Repo, host, processes, read_line
from support.hogs import HOGS, check_hog
from support.sandbox import assert_nothing_left, start_waiting
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.tiers(*host.VM_TIERS)

# One size for every test of limits, so that they share a template.
SMALL = ("--cpus", "1", "--memory", "512M", "--disk", "1G")
SHOW_SIZE = "nproc; sed -n 's/^MemTotal: *//p' /proc/meminfo; df -k --output=size . | tail -n 1"


def assert_small(result):
    cpus, memory_kb, _, disk_kb = result.out.split()
    assert int(cpus) == 1
    assert 400 << 10 < int(memory_kb) <= 512 << 10
    assert 800 << 10 < int(disk_kb) <= 1024 << 10


def build_watched(wks, *command):
    """Runs with --isolation vm, asserting that no ns sandbox helps. Returns the output."""
    options = {"env": network_env() | {"WKS_ISOLATION": None}, "stderr": None}
    process = wks.start("run", "--isolation", "vm", "--", *command, **options)
    deadline = time.monotonic() + IMAGE_TIMEOUT
    machines = set()
    while process.poll() is None:
        sandboxes = [p for p in processes() if p.is_sandbox]
        assert all(p.is_qemu for p in sandboxes) and time.monotonic() < deadline
        machines |= {p.pid for p in sandboxes}
        time.sleep(0.1)
    assert process.returncode == 0
    assert wks("show", "--json").json()["tier"] in host.VM_TIERS
    assert len(machines) >= 2  # the builder, then the template
    return process.stdout.read()


# Images


@pytest.mark.slow_when_emulated
def test_the_setting_packages_adds_programs_in_a_vm(fresh_wks):
    fresh_wks.own_images(borrow=True)
    fresh_wks.configure(packages=["jq"])
    assert build_watched(fresh_wks, "jq", "-n", "1 + 1") == b"2\n"


@pytest.mark.slow
def test_the_default_image_is_built_from_nothing_in_a_vm(make_wks, tmp_path, repo, tier):
    wks = make_wks(tmp_path / "empty", repo, tier)
    wks.own_images(borrow=False)
    assert build_watched(wks, "sh", "-c", "gcc --version >&2 && sudo -n id -u") == b"0\n"


# Limits


def test_flags_set_the_size(wks):
    assert_small(wks.sh(SHOW_SIZE, *SMALL))


@pytest.mark.slow_when_emulated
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


@pytest.mark.slow
@pytest.mark.parametrize("hog", HOGS)
def test_a_hog_leaves_other_runs_usable(wks, repo, hog):
    check_hog(wks, repo, hog, *SMALL)


# Templates


def test_a_clone_has_the_hosts_time(wks):
    wks("run", "--", "true")
    saved = max((template / "ram").stat().st_mtime for template in wks.templates())
    time.sleep(max(0, saved + 6 - time.time()))
    process = wks.start("run", "--", "sh", "-c", "echo ready; read -r go; date +%s.%N", stdin=subprocess.PIPE)
    read_line(process.stdout)
    before = time.time()
    inside = float(process.communicate(b"\n", 60)[0])
    assert before - 2 <= inside <= time.time() + 2


@pytest.mark.slow_when_emulated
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


@pytest.mark.slow
def test_the_kernel_may_patch_its_code_while_another_processor_runs_it(wks):
    script = """taskset -c 1 sh -c 'while :; do /bin/true; done' &
    for i in $(seq 400); do echo $((i % 2)) > /proc/sys/kernel/sched_schedstats; done; echo whole"""
    assert wks("run", "--cpus", "2", "--", "sudo", "taskset", "-c", "0", "sh", "-ec", script).out == "whole\n"
