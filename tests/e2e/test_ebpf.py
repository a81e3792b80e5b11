"""Processes and files, as the programs in a VM's kernel report them."""

import json

import pytest
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.tiers("kvm", "emulated")


def events(wks, kind):
    return [event for event in wks("trace", "--json").json_lines() if event["kind"] == kind]


def programs(wks):
    return {e["pid"]: e for e in events(wks, "process") if e["event"] == "exec"}


def changes(wks, top=""):
    """(program, event, path...), without `top` at the start of a path."""
    names = {pid: e["argv"][0] for pid, e in programs(wks).items()}
    return [
        (names[e["pid"]], e["event"], *(e[key].removeprefix(top) for key in ("path", "to") if key in e))
        for e in events(wks, "file")
    ]


def dropped(wks):
    return sum(e["events"] for e in events(wks, "run") if e["event"] == "dropped")


def build(wks, repo, recipe):
    repo.commit({".devcontainer.json": json.dumps(recipe)})
    wks("trust", "--yes")
    wks("recipe", "build", env=network_env(), timeout=IMAGE_TIMEOUT)


def test_processes_and_files_are_reported(wks):
    script = """
        echo "$PWD/"; exec 3>>README.md
        for i in 1 2 3; do echo $i >>a; done
        (cp a /tmp/copy; :)
        mv a 'b c'; rm 'b c' absent || :
        echo x >/dev/null; echo x >/dev/shm/x; echo x >/proc/self/comm; echo x | cat >&2
        dash -c 'kill -9 $$' '' 'two words' || :
        exit 3
    """
    top = wks.sh(script, status=3).out
    assert changes(wks, top.strip()) == [
        ("sh", "write", "a"),
        ("cp", "write", "/tmp/copy"),
        ("mv", "rename", "a", "b c"),
        ("rm", "delete", "b c"),
    ]
    started = programs(wks)
    shell, *others = started.values()
    assert shell["argv"][-1] == script and others[-1]["argv"] == ["dash", "-c", "kill -9 $$", "", "two words"]
    assert {(e["ppid"], e["container"]) for e in others} == {(shell["pid"], False)}
    ends = [(started[e["pid"]]["argv"][0], e["status"]) for e in events(wks, "process") if e["event"] == "exit"]
    assert ends == [("cp", 0), ("mv", 0), ("rm", 1), ("cat", 0), ("dash", 137), ("sh", 3)]
    assert not dropped(wks)


WAYS = """
import ctypes, mmap, os, threading
print(os.getcwd() + "/")
with open("mapped", "r+b") as f:
    mmap.mmap(f.fileno(), 0)[0] = 65
with open("cut", "r+b") as f:
    f.truncate(0)
os.truncate("cut-by-name", 0)
os.chmod("mode", 0o755)
os.symlink("mode", "symbolic")
os.link("mode", "hard")
assert ctypes.CDLL(None).renameat2(-100, b"left", -100, b"right", 2) == 0
os.write(os.memfd_create("memory"), b"x")
for _ in range(2):
    open("again", "w").close()
    os.unlink("again")
thread = threading.Thread(target=lambda: open("/var/tmp/threaded", "w").close())
thread.start()
thread.join()
os.execvp("true", ["true", "x" * 100000])
"""


@pytest.mark.slow
def test_other_ways_to_change_a_file(wks, repo):
    repo.commit({name: "text\n" for name in ("mapped", "cut", "cut-by-name", "mode", "left", "right")})
    top = wks("run", "--", "python3", "-Buc", WAYS).out.strip()
    assert [change[1:] for change in changes(wks, top)] == [
        *(("write", name) for name in ("mapped", "cut", "cut-by-name", "mode", "symbolic", "hard")),
        ("rename", "left", "right"),
        ("rename", "right", "left"),
        *[("write", "again"), ("delete", "again")] * 2,
        ("write", "/var/tmp/threaded"),
    ]
    first, second, end = events(wks, "process")
    assert first["pid"] == second["pid"] == end["pid"] and first["ppid"] == second["ppid"]
    assert second["cut"] and second["argv"][0] == "true"


# At a real-time priority on the init's processor, it leaves the init little time to empty the ring.
FLOOD = """
import os
os.sched_setaffinity(1, {0})
os.sched_setaffinity(0, {0})
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
os.chdir("/tmp")
for _ in range(15):
    os.mkdir("d" * 250)
    os.chdir("d" * 250)
open("0", "w").close()
for i in range(%d):
    os.rename(str(i), str(i + 1))
"""


@pytest.mark.slow
def test_every_event_of_a_flood_is_recorded_or_counted(wks, repo):
    renames = 5000
    build(wks, repo, {"remoteUser": "root"})
    wks("run", "--", "python3", "-Bc", FLOOD % renames)
    lost = dropped(wks)
    assert lost > 0
    assert len(events(wks, "file")) + len(events(wks, "process")) + lost == renames + 3


@pytest.mark.slow
def test_a_kernel_without_types_runs_untraced(wks, repo):
    build(wks, repo, {"remoteUser": "root", "postCreateCommand": "mount -t tmpfs none /sys/kernel/btf"})
    assert wks.sh("echo ran | tee made").out == "ran\n"
    assert not events(wks, "process") and not events(wks, "file")
    assert any("did not report its processes" in (e.get("text") or "") for e in events(wks, "run"))


IMPORT = """
mkdir -p /tmp/root/bin && cp /wks-docker/bin/busybox /tmp/root/bin/ && cd /tmp/root
for tool in sh mv; do ln -s busybox bin/$tool; done
tar -c . | docker import - tools
"""


@pytest.mark.slow
def test_containers_are_reported_without_their_runtime(wks, repo):
    build(wks, repo, {"customizations": {"wks": {"services": {"docker": {}}}}, "postCreateCommand": IMPORT})
    inside = "echo a >/own; echo b >/w/made; /bin/mv /own /moved; exit 4"
    top = wks.sh(f'echo "$PWD/"; docker run --rm -v "$PWD:/w" tools sh -c "{inside}"', status=4).out.strip()
    started = programs(wks).values()
    shell, mv = (e for e in started if e["container"])
    assert shell["argv"] == ["sh", "-c", inside] and mv["ppid"] == shell["pid"]
    assert not [e for e in started if "runc" in e["argv"][0] or "containerd" in e["argv"][0]]
    assert changes(wks, top) == [
        ("sh", "write", "/own"),
        ("sh", "write", "made"),
        ("/bin/mv", "rename", "/own", "/moved"),
    ]
