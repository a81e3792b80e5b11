"""Processes and files, as the programs in a VM's kernel report them."""

import json
import shutil

import pytest
from support import host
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
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
static char big[100000];
static void *create(void *name) { close(creat(name, 0644)); return NULL; }
int main(void) {
    pthread_t thread;
    *(char *)mmap(NULL, 1, PROT_WRITE, MAP_SHARED, open("mapped", O_RDWR), 0) = 'A';
    ftruncate(open("cut", O_RDWR), 0);
    truncate("cut-by-name", 0);
    chmod("mode", 0755);
    symlink("mode", "symbolic");
    link("mode", "hard");
    renameat2(AT_FDCWD, "left", AT_FDCWD, "right", RENAME_EXCHANGE);
    write(memfd_create("memory", 0), "x", 1);
    for (int i = 0; i < 2; i++) { create("again"); unlink("again"); }
    pthread_create(&thread, NULL, create, "/var/tmp/threaded");
    pthread_join(thread, NULL);
    execlp("true", "ways", memset(big, 'x', sizeof(big) - 1), NULL);
}
"""


@pytest.mark.slow
def test_other_ways_to_change_a_file(wks, repo):
    repo.commit({name: WAYS for name in ("ways.c", "mapped", "cut", "cut-by-name", "mode", "left", "right")})
    top = wks.sh('echo "$PWD/"; cc -o /tmp/ways ways.c; exec /tmp/ways').out.strip()
    assert [change[1:] for change in changes(wks, top) if change[0] == "ways"] == [
        *(("write", name) for name in ("mapped", "cut", "cut-by-name", "mode", "symbolic", "hard")),
        ("rename", "left", "right"),
        ("rename", "right", "left"),
        *[("write", "again"), ("delete", "again")] * 2,
        ("write", "/var/tmp/threaded"),
    ]
    first, *_, last, end = events(wks, "process")
    assert first["pid"] == last["pid"] == end["pid"] and first["ppid"] == last["ppid"]
    assert last["cut"]


FLOOD = """
chdir "/tmp";
mkdir "d" x 250 and chdir "d" x 250 for 1 .. 15;
open my $file, ">", "0";
rename $_ - 1, $_ or die for 1 .. shift;
"""


@pytest.mark.slow
def test_every_event_of_a_flood_is_recorded_or_counted(wks, repo):
    """At a real-time priority on the init's processor, the flood leaves it little time to empty the ring."""
    renames, execs, exits, writes = 5000, 5, 2, 1
    build(wks, repo, {"remoteUser": "root"})
    wks.sh(f"taskset -p 1 1; exec taskset 1 chrt -f 1 perl -e '{FLOOD}' {renames}")
    lost = dropped(wks)
    assert lost > 0
    assert len(events(wks, "file")) + len(events(wks, "process")) + lost == renames + execs + exits + writes


@pytest.mark.slow
def test_tracing_goes_on_after_a_boot_from_a_snapshots_disk(fresh_wks, tmp_path):
    wks = fresh_wks
    wks.sh("touch /dev/shm/memory", "--keep", "--name", "k")
    wks("pause", "k")
    host.wait_until(lambda: not wks.sandboxes(), "the sandbox to go")
    host.remove_tree(wks.home / "cache/templates")
    wks.binary = shutil.copy(wks.binary, tmp_path / "wks")
    wks("resume", "k")
    top = wks("exec", "k", "--", "sh", "-ec", 'test ! -e /dev/shm/memory; echo "$PWD/" | tee later').out.strip()
    wks("stop", "k")
    assert ("tee", "write", "later") in changes(wks, top)


@pytest.mark.slow
def test_a_kernel_without_types_runs_untraced(wks, repo):
    mount = ["perl", "-e", "syscall(165, @ARGV, 0, 0) == 0 or die $!", "none", "/sys/kernel/btf", "tmpfs"]
    build(wks, repo, {"remoteUser": "root", "postCreateCommand": mount})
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
