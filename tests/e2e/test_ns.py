"""The ns tier: root inside, renames, what is hidden, limits, and when it is chosen."""

import ctypes
import json
import os
import pwd
import re
import socket
import subprocess
from pathlib import Path

import pytest
from support import Wks, host, read_line
from support.hogs import check_hog
from support.sandbox import assert_nothing_left, start_waiting
from support.wks import IMAGE_TIMEOUT, after, network_env, wrap

pytestmark = pytest.mark.tiers("ns")

ROOTS_RANGE = 0x77000000
PROCESSES_MAX = 4096
# chown, dac_override, fowner, fsetid, kill, setgid, setuid, setpcap, net_bind_service, sys_chroot,
# audit_write, setfcap
ROOTS_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 8, 10, 18, 29, 31))


def first_subordinate(file: str) -> int:
    names = (pwd.getpwuid(os.getuid()).pw_name, str(os.getuid()))
    return next(int(line.split(":")[1]) for line in open(file) if line.split(":")[0] in names)


def as_root(wks: Wks) -> str:
    """The start of a shell line that makes its last words root, with mounts of their own."""
    uid, gid = first_subordinate("/etc/subuid"), first_subordinate("/etc/subgid")
    # Root's range leads to our own subordinate ids, so the image that is already unpacked serves.
    for image in list(wks.own_images(borrow=True).glob(f"*.ids-{uid}-{gid}")):
        image.with_suffix(f".ids-{ROOTS_RANGE}-{ROOTS_RANGE}").symlink_to(image)
    ranges = f"--map-users={uid},{ROOTS_RANGE},65536 --map-groups={gid},{ROOTS_RANGE},65536"
    setup = "mount --bind /dev/null /etc/subuid; mount --bind /dev/null /etc/subgid"
    return f"unshare --map-root-user {ranges} --mount {after(setup)}"


def compile_inside(repo, source: str) -> str:
    """Returns the shell line that makes /tmp/probe of these statements."""
    headers = "errno fcntl sched signal stdio string sys/socket sys/syscall unistd".split()
    includes = "".join(f"#include <{name}.h>\n" for name in headers)
    repo.write("probe.c", f"#define _GNU_SOURCE\n{includes}int main(int argc, char **argv) {{ {source} }}\n")
    return "gcc -o /tmp/probe probe.c"


# Root inside


def test_sudo_installs_and_upgrades_a_package(wks, repo):
    for version in (1, 2):
        control = f"Package: sample\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: x\n"
        repo.write(f"v{version}/DEBIAN/control", control)
        repo.write(f"v{version}/usr/share/sample/file{version}", f"{version}\n")
    # The upgrade puts a file where the image has a folder, for which dpkg renames that folder.
    repo.write("v2/usr/share/common-licenses", "now a file\n")
    repo.write("v2/DEBIAN/postinst", "#!/bin/sh -e\nuseradd -r sample; chown sample /usr/share/sample\n", 0o755)
    result = wks.sh(
        """for v in 1 2; do dpkg-deb --root-owner-group -b v$v /tmp/$v.deb; done >&2
        sudo apt-get install -y /tmp/1.deb >&2
        sudo dpkg --force-overwrite --force-overwrite-dir -i /tmp/2.deb >&2
        dpkg-query -W sample; ls /usr/share/sample; stat -c %U /usr/share/sample; cat /usr/share/common-licenses"""
    )
    assert result.out.splitlines() == ["sample\t2", "file2", "sample", "now a file"]
    wks.sh("test ! -e /usr/share/sample; test -d /usr/share/common-licenses")


def test_the_setting_packages_adds_programs(wks):
    wks.sh("! command -v jq")
    wks.configure(packages=["jq"])
    assert wks("run", "--", "jq", "-n", "1 + 1", env=network_env(), timeout=IMAGE_TIMEOUT).out == "2\n"


def test_folders_of_the_template_can_be_renamed(fresh_wks, repo):
    wks = fresh_wks
    files = ("a/deep/er/1", "a/2", "b/3", "b/sub/4", "c/5", "d/6", "edited/7")
    repo.commit({name: f"{name}\n" * 9 for name in files})
    wks("run", "--", "true")
    build = compile_inside(repo, 'return renameat2(AT_FDCWD, "c", AT_FDCWD, "d", RENAME_EXCHANGE);')
    result = wks.sh(
        f"""{build}; /tmp/probe; git mv a moved; chmod 750 b; touch edited/8
        perl -e 'rename "b/", "moved/b" and rename "edited", "$ENV{{PWD}}/e" or die $!'
        sudo perl -e 'rename "/usr/share/perl5", "/usr/share/elsewhere" or die $!'
        stat -c '%a %U' moved/b; test ! -e /usr/share/perl5; find . -name '.wks*'"""
    )
    assert result.out == "750 dev\n"
    renamed = {"a/deep/er/1": "moved/deep/er/1", "a/2": "moved/2", "b/3": "moved/b/3", "b/sub/4": "moved/b/sub/4"}
    renamed |= {"c/5": "d/5", "d/6": "c/6", "edited/7": "e/7"}
    shown = wks("diff").out
    assert dict(re.findall(r"^rename from (.*)\nrename to (.*)", shown, re.M)) == renamed
    assert shown.count("diff --git") == len(renamed) + 1
    wks("apply")
    for old, new in renamed.items():
        assert repo.read(new) == f"{old}\n" * 9 and not (repo / old).exists()


def test_a_user_without_subordinate_ids_or_a_cgroup_is_told_and_still_runs(fresh_wks, repo, tmp_path):
    setup = "mount --bind /dev/null /etc/subuid; mount -t tmpfs none /sys/fs/cgroup"
    back = f"unshare --map-user={os.getuid()} --map-group={os.getgid()}"
    wks = wrap(fresh_wks, tmp_path, f"unshare --map-root-user --mount {after(setup)} {back}")
    repo.commit({"old/a": "a\n"})
    script = "id -un; grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status; ! sudo -n true; git mv old new; nproc"
    result = wks.sh(script, "--apply", "--memory", "512M", "--cpus", "1", "--disk", "1G", timeout=IMAGE_TIMEOUT)
    assert result.out.split() == ["dev", "CapPrm:", "0" * 16, "CapEff:", "0" * 16, "CapAmb:", "0" * 16, "1"]
    assert repo.read("new/a") == "a\n"
    assert "/etc/subuid" in result.err and "usermod --add-subuids" in result.err
    for limit in ("memory", "cpus"):
        assert result.err.count(f"the {limit} limit is not enforced") == 1
    assert "usermod --add-subuids" in wks("doctor", status=None).out
    assert_nothing_left(wks)


def test_root_inside_is_not_the_root_that_runs_wks(fresh_wks, tmp_path):
    wks = wrap(fresh_wks, tmp_path, as_root(fresh_wks))
    result = wks.sh("sudo id -u; cat /proc/self/uid_map /proc/self/gid_map")
    assert result.out.split() == ["0", *["0", str(ROOTS_RANGE), "65536"] * 2]
    assert_nothing_left(wks)


# What is hidden


def test_nothing_of_the_hosts_is_visible(wks, repo, tmp_path):
    mark = f"made-up-{os.urandom(6).hex()}"
    (tmp_path / mark).write_text("x")
    libc = ctypes.CDLL(None)
    segment = libc.shmget(0, 4096, 0o1666)
    neighbour = subprocess.Popen([mark, "900"], executable="sleep")
    with socket.socket(socket.AF_UNIX) as abstract, socket.create_server(("127.0.0.1", 0)) as tcp:
        abstract.bind(f"\0{mark}")
        abstract.listen()
        connect = "perl -MSocket -e 'socket S, $ARGV[0], SOCK_STREAM, 0; connect S, eval $ARGV[1] or print \"$!\\n\"'"
        script = f"""{connect} 1 'pack_sockaddr_un "\\0{mark}"'
            {connect} 2 'pack_sockaddr_in {tcp.getsockname()[1]}, INADDR_LOOPBACK'
            test ! -e {tmp_path}; test ! -e /proc/self/root/..{tmp_path}; test ! -e /proc/self/fd/9
            sudo find / -name proc -prune -o -name 'made-up-*' -print
            tail -n +2 /proc/sysvipc/shm; cat /proc/keys 2>/dev/null || true
            find /dev /sys ! -type l -exec test -b {{}} -o -c {{}} \\; -print | sort | xargs
            ! sudo mknod /tmp/zero c 1 5
            echo; uname -n; ls /proc | grep -c '^[0-9]'
            sudo sh -c 'cat /proc/net/unix /proc/[0-9]*/cmdline /proc/[0-9]*/environ' >&2 || true"""
        repo.write("look.sh", script)
        try:
            with open(tmp_path / mark) as held:
                options = {"preexec_fn": lambda: os.dup2(held.fileno(), 9), "close_fds": False}
                result = wks("run", "--", "sh", "-e", "look.sh", env={"API_TOKEN": mark}, **options)
        finally:
            libc.shmctl(segment, 0, None)
    *seen, name, count = result.out.splitlines()
    devices = "/dev/full /dev/null /dev/pts/ptmx /dev/random /dev/tty /dev/urandom /dev/zero"
    assert segment >= 0 and seen == ["Connection refused", "Connection refused", devices, ""]
    assert name != socket.gethostname() and int(count) < 8
    assert "look.sh" in result.err and mark not in result.err and neighbour.poll() is None


def test_it_has_its_own_namespaces_ids_session_and_terminal(wks):
    client, supervisor, init = start_waiting(wks)
    for process in [init, *host.processes(init.pid)]:
        status = process.status()
        assert str(os.getuid()) not in status["Uid"].split() and "0" not in status["Uid"].split()
        assert not {os.getpgid(process.pid), os.getsid(process.pid)} & {client.pid, os.getsid(supervisor.pid)}
    client.communicate(timeout=60)
    names = [f"/proc/self/ns/{name}" for name in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")]
    inside = wks("run", "--", "readlink", *names).out.split()
    assert len(inside) == len(names) and not set(inside) & set(map(os.readlink, names))
    terminal = wks.spawn("run", "--", "sh", "-c", "stat -Lc 'on %d.' /dev/stdin")
    assert int(terminal.expect(r"on (\d+)\.")[1]) != os.fstat(terminal.slave).st_dev


def test_system_calls_and_capabilities_are_limited_even_for_root(wks, repo):
    # Each has arguments that would do nothing if it were let through.
    calls = {
        "SYS_unshare, 0": "EPERM",
        "SYS_setns, -1, 0": "EPERM",
        "SYS_mount, 0, 0, 0, 0, 0": "EPERM",
        "SYS_keyctl, -1": "EPERM",
        "SYS_add_key, 0, 0, 0, 0, 0": "EPERM",
        "SYS_request_key, 0, 0, 0, 0": "EPERM",
        "SYS_bpf, -1, 0, 0": "EPERM",
        "SYS_perf_event_open, 0, 0, 0, 0, 0": "EPERM",
        "SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0": "ENOSYS",
        "SYS_clone3, 0, 0": "ENOSYS",
        "SYS_io_uring_setup, 0, 0": "ENOSYS",
        "SYS_userfaultfd, -1": "ENOSYS",
        "SYS_open_by_handle_at, -1, 0, 0": "ENOSYS",
        "SYS_socket, AF_VSOCK, -1, 0": "ENOSYS",
        "SYS_socket, AF_PACKET, -1, 0": "ENOSYS",
        "SYS_socketpair, AF_TIPC, -1, 0, 0": "ENOSYS",
    }
    build = compile_inside(repo, "".join(f"errno = 0; syscall({c}); puts(strerrorname_np(errno));" for c in calls))
    show = "grep -E '^(CapEff|CapBnd|Seccomp):' /proc/self/status | cut -f 2"
    lines = wks.sh(f"{build}; sudo /tmp/probe; {show}; sudo {show}").out.split()
    assert dict(zip(calls, lines)) == calls
    kept = ROOTS_CAPABILITIES
    assert [int(word, 16) for word in lines[len(calls) :]] == [0, kept, 2, kept, kept, 2]


# Limits


@pytest.fixture
def delegated(wks, tmp_path):
    """`wks` in a cgroup that is the user's."""
    if cgroups := os.environ["WKS_TEST_CGROUPS"]:
        wrap(wks, tmp_path, after("; ".join(f"echo $$ >{path}/cgroup.procs" for path in cgroups.split(":"))))
    elif "not enforced" in wks.sh("true", "--memory", "256M", "--cpus", "1").err:
        pytest.skip("no cgroup is delegated; start the tests with systemd-run --user --scope")
    yield wks
    tops = [Path(path) for path in cgroups.split(":") if path]
    host.wait_until(lambda: not any(list(top.glob("wks-*")) for top in tops), "the sandbox's cgroups to go")


def test_running_out_of_memory_is_named(delegated):
    script = "echo early >note; head -c 600M /dev/zero | tail"
    result = delegated.sh(script, "--memory", "256M", status=137)
    assert "out of memory" in result.err and "not enforced" not in result.err
    assert "+early" in delegated("diff").out


def test_the_cgroup_holds_the_limits(delegated):
    command = ("--cpus", "1", "--memory", "256M", "--", "sh", "-c", "nproc; cat")
    client = delegated.start("run", *command, stdin=subprocess.PIPE)
    assert read_line(client.stdout) == b"1\n"
    limits = {}
    for line in Path(f"/proc/{host.processes(client.pid)[-1].pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for name in ("cpu.max", "cpu.cfs_quota_us", "memory.max", "memory.limit_in_bytes", "pids.max"):
            if (file := Path(f"/sys/fs/cgroup/{controllers}{path}/{name}")).exists():
                limits[name.split(".")[0]] = int(file.read_text().split()[0])
    assert limits == {"cpu": 100000, "memory": 256 << 20, "pids": PROCESSES_MAX + 64}
    assert b"not enforced" not in client.communicate(timeout=60)[1]


@pytest.mark.parametrize("runner", ["wks", "delegated"])
def test_processes_are_limited_and_changes_are_saved_at_the_limit(request, wks, repo, runner):
    request.getfixturevalue(runner)
    # Children that have ended count until they are waited for, and cost next to nothing.
    source = f"""int n = 0; for (pid_t p; n < {PROCESSES_MAX + 500} && (p = vfork()) >= 0; n++) if (!p) _exit(0);
        printf("%d\\n", n); fflush(stdout); pause();"""
    client = wks.start("run", "--", "sh", "-ec", f"{compile_inside(repo, source)}; echo x >kept; /tmp/probe & wait")
    assert PROCESSES_MAX - 8 < int(read_line(client.stdout)) < PROCESSES_MAX
    client.terminate()
    assert client.wait(60) == 143
    assert "kept" in wks("diff", "--stat").out


@pytest.fixture
def small_disk(fresh_wks, repo, tmp_path):
    """`fresh_wks` with its home on a tmpfs of 256 MB, which only it sees."""
    home = fresh_wks.home
    setup = f"cp -a {home} {home}.was; mount -t tmpfs -o size=256m none {home}; cp -a {home}.was/. {home}; echo"
    line = f"exec {as_root(fresh_wks)} {after(setup)} cat"
    holder = subprocess.Popen(line, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    read_line(holder.stdout)
    return wrap(fresh_wks, tmp_path, f"nsenter -t {holder.pid} -U -m --preserve-credentials env -C {os.fspath(repo)}")


WORK = "echo work >note; git add note; git commit -qm inside; head -c 2M /dev/urandom >asset"


@pytest.mark.slow
@pytest.mark.parametrize(
    "filler, dropped",
    [
        ("mkdir -m 700 /tmp/own; head -c 300M /dev/zero >/tmp/own/filler", None),
        ("mkdir -m 700 own; head -c 300M /dev/zero >own/filler", "own/filler"),
        ("head -c 300M /dev/zero >>draft", "draft"),
        ("head -c 150M /dev/zero >log; head -c 300M /dev/zero >/tmp/filler", "log"),
    ],
    ids=["outside", "inside", "the-users-file", "too-large-to-rescue"],
)
def test_a_disk_filler_is_ended_with_its_work_kept_and_the_others_go_on(small_disk, repo, filler, dropped):
    wks = small_disk
    wks("run", "--", "true")
    repo.write("draft", "mine\n")
    script = "head -c 20M /dev/zero >/tmp/held; echo ready; cat; echo x >made"
    other = wks.start("run", "--", "sh", "-ec", script, stdin=subprocess.PIPE)
    read_line(other.stdout)
    said = wks("run", "--name", "filler", "--", "sh", "-c", f"{WORK}; {filler}; sleep 100", status=125).err
    assert "was filling the disk" in said and "recovers the run's changes" in said
    assert re.findall(r"had to go \((.*)\)", said) == ([dropped] if dropped else [])
    assert wks("show", "filler", "--json").json()["state"] == "interrupted"
    assert b"1 file changed" in other.communicate(timeout=60)[1] and other.returncode == 0
    wks.sh("head -c 100M /dev/zero >/tmp/fits")
    diff = wks("diff", "filler", "--json")
    assert [file["path"] for file in diff.json()["files"]] == ["asset", "note"]
    assert re.findall("dropped to free the disk: (.*)", diff.err) == ([dropped] if dropped else [])
    assert wks("show", "filler", "--json").json()["changes"]["commits"] == 1


@pytest.mark.slow
def test_no_more_is_dropped_than_is_needed_and_a_rescue_needs_no_copy(small_disk, repo):
    wks = small_disk
    repo.commit({".gitignore": "filler*\n"})
    filler = "for i in $(seq 80); do head -c 4M /dev/zero >filler$i; sleep 0.02; done"
    said = wks("run", "--", "sh", "-c", f"{WORK}; {filler}; sleep 100", status=125).err
    assert "was filling the disk" in said
    diff = wks("diff", "--json")
    assert [file["path"] for file in diff.json()["files"]] == ["asset", "note"]
    dropped = diff.err.count("dropped to free the disk: filler")
    assert dropped <= 9 and ("had to go (filler" in said) == bool(dropped)
    wks.sh("head -c 100M /dev/zero >/tmp/fits")


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["/tmp/own", "own"])
def test_the_changes_of_a_run_that_passed_its_disk_limit_are_recovered(wks, folder):
    script = f"{WORK}; mkdir -m 700 {folder}; fallocate -l 1030M {folder}/large; sleep 100"
    said = wks.sh(script, "--disk", "1G", status=125).err
    assert "past its disk limit" in said and "recovers the run's changes" in said and "had to go" not in said
    paths = [file["path"] for file in wks("diff", "--json").json()["files"]]
    assert paths == ["asset", "note", *(["own/large"] if folder == "own" else [])]


def memory_pressure() -> float:
    path = Path("/proc/pressure/memory")
    return float(path.read_text().split()[1].removeprefix("avg10=")) if path.exists() else 0


@pytest.mark.slow
@pytest.mark.parametrize("hog", ["forks", "memory", "events"])
def test_a_hog_leaves_other_runs_usable(delegated, repo, hog):
    assert "not enforced" not in delegated.sh("true", "--memory", "256M", "--cpus", "1").err
    check_hog(delegated, repo, hog, "--memory", "256M", "--cpus", "1")
    host.wait_until(lambda: memory_pressure() < 10, "the pressure to pass, which would empty later tests' pools", 120)


# The choice of tier


def test_auto_prefers_it_to_emulation_and_says_so_once(wks):
    first, second = (wks("run", "--", "true", env={"WKS_ISOLATION": None}).err for _ in range(2))
    tier = "ns" if host.why_unusable("kvm") else "kvm"
    assert wks("show", "--json").json()["tier"] == tier
    assert ("'ns' tier" in first, "'ns' tier" in second) == (tier == "ns", False)


def test_a_repo_that_asks_for_a_vm_rules_it_out(wks, repo):
    repo.write(".devcontainer/devcontainer.json", json.dumps({"customizations": {"wks": {"isolation": "vm"}}}))
    assert wks("doctor", "--json", env={"WKS_ISOLATION": None}, status=None).json()["tier"] in host.VM_TIERS


@pytest.mark.tiers("emulated")
def test_where_user_namespaces_are_forbidden_auto_takes_a_vm_and_doctor_has_the_fix(wks, tmp_path):
    forbid = after("echo 0 >/proc/sys/user/max_user_namespaces")
    wrap(wks, tmp_path, f"unshare --map-current-user --keep-caps {forbid} setpriv --ambient-caps=-all --inh-caps=-all")
    del wks.env["WKS_ISOLATION"]
    fix = "sudo sysctl user.max_user_namespaces="
    assert fix in wks("doctor", status=None).out
    assert fix in wks("run", "--isolation", "ns", "--", "true", status=125).err
    assert wks("run", "--", "cat", "README.md").out == "hello\n"
    assert wks("show", "--json").json()["tier"] == ("emulated" if host.why_unusable("kvm") else "kvm")
