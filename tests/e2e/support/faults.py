"""Holds wks at a stage of its work, so that a test can kill a part of it or fill its disk, and checks what is left.

A stage is held from outside: by a registry that stalls, a recipe whose command waits, or a `git` on PATH that does.
The seed picks the moment within the stage. A failure prints it, and WKS_TEST_SEED sets it.
"""

import contextlib
import ctypes
import errno
import json
import os
import random
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import Callable, Optional

from . import host
from .host import Process, read_line, wait_until
from .registry import Registry, busybox_layer, digest, layer
from .registry_front import Exchange, Front
from .repo import Repo
from .wks import TIMEOUT, Result, Wks

SEED = int(os.environ.get("WKS_TEST_SEED") or secrets.randbelow(1 << 32))
# The gate's answer is a script, which is how a test reaches into a guest that has no command yet.
AT_GATE = "wget -qO- http://gate.test/gate | sh"
# With so many files, a result goes to the repo as a pack.
FILES = {f"made/{n}": f"{n}\n".encode() for n in range(120)} | {"README.md": b"changed\n"}
WORK = "mkdir made; for n in $(seq 0 119); do echo $n >made/$n; done; echo changed >README.md"
GIT = """#!/bin/bash
hold() {{ : >'{gate}/reached'; while [ -e '{gate}/closed' ]; do sleep 0.02; done; }}
if [ -e '{gate}/closed' ] && read -r held <'{gate}/closed' && [[ " $* " = *" $held "* ]]; then
    [ "$held" = index-pack ] && exec {git} "$@" < <(head -c 1000; sleep 0.1; hold; cat)
    hold
fi
exec {git} "$@"
"""
COLLECT_STEPS = ("check-ignore", "update-index", "write-tree", "commit-tree", "pack-objects", "update-ref")
APPLY_STEPS = ("diff-tree", "update-index", "checkout-index")


class Gate:
    """Whoever comes to it while it is closed waits. It is made of files, so that a script can too."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.order = b""
        self.for_git = False
        folder.mkdir()
        (folder / "git").write_text(GIT.format(gate=folder, git=shutil.which("git")))
        (folder / "git").chmod(0o755)

    def close(self, git_command: str = "") -> None:
        """Closes it for requests to the front, or else for that command of git."""
        (self.folder / "reached").unlink(missing_ok=True)
        self.for_git = bool(git_command)
        (self.folder / "closed").write_text(git_command and f"{git_command}\n")

    def open(self) -> None:
        (self.folder / "closed").unlink(missing_ok=True)

    def reached(self) -> bool:
        return (self.folder / "reached").exists()

    def hold(self) -> bytes:
        if self.for_git:
            return b""
        (self.folder / "reached").touch()
        while (self.folder / "closed").exists():
            time.sleep(0.02)
        order, self.order = self.order, b""
        return order


def kill(process: Process) -> None:
    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not process.alive(), "it to die")


def finish(process: subprocess.Popen, line: Optional[bytes] = None) -> Result:
    out, err = process.communicate(line, TIMEOUT)
    return Result(process.args, process.returncode, out, err)


class Scene:
    """A repo, a run that stands by, and the run that is to meet the fault, which is named `victim`."""

    def __init__(self, wks: Wks, repo: Repo, registry: Registry, folder: Path, case: str):
        print(f"WKS_TEST_SEED={SEED}")
        self.wks, self.repo, self.registry = wks, repo, registry
        self.random = random.Random(f"{SEED} {case}")
        self.gate = Gate(folder / "gate")
        self.front = Front(self.serve)
        self.noise = layer({"noise": os.urandom(1 << 20)})
        self.earlier = {process.pid for process in host.processes()}
        self.client: Optional[subprocess.Popen] = None
        self.follower: Optional[subprocess.Popen] = None
        self.shown = b""
        self.temporary = [folder / "tmp", folder / "runtime"]
        for name, path in zip(("TMPDIR", "XDG_RUNTIME_DIR"), self.temporary):
            path.mkdir(mode=0o700)
            wks.env[name] = str(path)
        wks.env["PATH"] = f"{self.gate.folder}:{wks.env['PATH']}"
        wks.configure(routes={"gate.test:80": self.front.host}, pool={"size": 1})
        self.recipe(registry.busybox)

    def serve(self, x: Exchange) -> None:
        if x.path == "/gate":
            return x.reply(200, self.gate.hold())
        if digest(self.noise) not in x.path or x.headers["Range"]:
            return x.relay(self.registry.host)
        cut = self.random.randrange(len(self.noise))
        x.reply(200, self.noise, cut_at=cut)
        self.gate.hold()
        x.wfile.write(self.noise[cut:])

    def recipe(self, image: str, **more: str) -> None:
        self.repo.commit({".devcontainer.json": json.dumps({"image": image, "postStartCommand": AT_GATE, **more})})
        self.wks("trust", "--yes")

    def stand_by(self) -> None:
        script = 'echo ready; read line; echo "$line" | tee stood-by'
        self.bystander = self.wks.start("run", "--name", "bystander", "--", "sh", "-c", script, stdin=subprocess.PIPE)
        assert self.bystander.stdout.readline() == b"ready\n", finish(self.bystander)

    def find(self, wanted: Callable[[Process], bool], under: Optional[int] = None) -> Optional[Process]:
        return next((p for p in host.processes(under) if p.pid not in self.earlier and wanted(p)), None)

    def await_(self, condition: Callable[[], object], what: str) -> None:
        wait_until(lambda: condition() or self.client.poll() is not None, what, TIMEOUT)
        assert condition(), finish(self.client)

    def approach_gate(self, begun: Callable[[], object], exactly: bool) -> None:
        """Returns at a seeded moment after `begun`. The gate keeps a slow test from missing the stage."""
        self.await_(lambda: begun() or self.gate.reached(), "the stage to begin")
        if exactly or self.random.random() < 0.4:
            return self.await_(self.gate.reached, "the gate to be reached")
        time.sleep(self.random.random() ** 2 * (0.1 if self.wks.tier == "ns" else 3))

    def start_victim(self, script: str) -> None:
        self.client = self.wks.start("run", "--name", "victim", "--", "sh", "-ec", script, stdin=subprocess.PIPE)

    def prepare(self, stage: str) -> None:
        """Changes the recipe so that the next sandbox needs that stage, and closes the gate."""
        if stage == "pull":
            name = f"faults-{secrets.token_hex(4)}"
            self.registry.push_image(name, [busybox_layer(), self.noise], how="")
            self.recipe(f"{self.front.host}/{name}")
        elif stage == "build":
            self.recipe(self.registry.busybox, onCreateCommand=f"{AT_GATE} # {secrets.token_hex(4)}")
        self.gate.close()

    def reach(self, stage: str, exactly: bool = False) -> None:
        """Takes the victim into a stage. With `exactly`, it is at the gate."""
        if stage in ("pull", "build", "restore"):
            self.prepare(stage)
            self.start_victim(WORK)
            return self.approach_gate(lambda: self.find(lambda p: p.is_sandbox, self.client.pid), exactly)
        # On ns, sync would wait for all of the host's disks, and a file outlasts its sandbox without.
        sync = ":" if self.wks.tier == "ns" else "sync"
        chatter = "while :; do echo $((n += 1)); usleep 5000; done"
        self.start_victim(f"{WORK}; {sync}; echo ready; read go; ({chatter}) & {AT_GATE}; kill $!")
        assert self.client.stdout.readline() == b"ready\n", finish(self.client)
        self.follower = self.wks.start("trace", "victim", "--follow", "--json")
        self.shown = read_line(self.follower.stdout)
        if stage == "run":
            self.gate.close()
        else:
            self.gate.close("index-pack" if stage == "publish" else self.random.choice(COLLECT_STEPS))
        self.client.stdin.write(b"go\n")
        self.client.stdin.flush()
        self.await_(self.gate.reached, "the gate to be reached")
        time.sleep(self.random.random() / 10)

    def reach_apply(self, stage: str, files: int = 0) -> dict:
        """Takes `wks apply` into a stage, and returns the files that it is to leave."""
        more = {f"more/{n}": b"" for n in range(1, files + 1)}
        self.wks.sh(f"{WORK}; mkdir more; cd more; seq {files} | xargs -r touch", "--name", "victim")
        after = self.repo.files() | FILES | more
        self.gate.close(self.random.choice(APPLY_STEPS) if stage == "plan" else "update-ref")
        self.client = self.wks.start("apply", "victim", *(["--branch", "taken"] if stage == "branch" else []))
        if stage == "swap":
            awaited = self.repo / self.random.choice(list(FILES)[:-1])
            while not awaited.exists() and self.client.poll() is None:
                pass
        else:
            self.await_(self.gate.reached, "the gate to be reached")
        return after

    def daemon(self) -> Process:
        return Process(wait_until(lambda: self.wks("pool", "--json").json().get("pid"), "the daemon"), 0, ())

    def victim(self) -> Optional[dict]:
        return next((run for run in self.wks("ls", "--all", "--json").json() if run.get("name") == "victim"), None)

    def leftovers(self) -> list:
        home, git = self.wks.home, self.repo / ".git"
        found = [*self.wks.sandboxes(), *home.glob("state/live/*"), *self.repo.path.glob(".wks-*")]
        found += [path for folder in self.temporary for path in folder.iterdir()]
        for folder, _, names in os.walk(home):
            paths = [Path(folder, name) for name in names]
            found += [path for path in paths if path.suffix in (".tmp", ".part") or path.is_socket()]
        found += [path for pattern in ("tmp_*", "*.lock", "*.tmp", "*.keep", "wks-apply") for path in git.rglob(pattern)]
        mounts = Path("/proc/self/mountinfo").read_text().splitlines()
        return found + [line for line in mounts if f" {home}/" in line]

    def check_recovery(self) -> None:
        """What holds after every fault. It looks for leftovers before any command but `run` could tidy them."""
        wks = self.wks
        if self.follower:
            self.shown += finish(self.follower).stdout
        assert wks("run", "--", "cat", "README.md").out == self.repo.read("README.md")
        stood = finish(self.bystander, b"still here\n")
        assert (stood.returncode, stood.out) == (0, "still here\n"), stood
        if "WKS_POOL" not in wks.env:
            wks("daemon", "stop")
        self.check_nothing_left()
        assert "+still here" in wks("diff", "bystander").out
        if self.follower:
            kept = wks("trace", "victim", "--json").json_lines()
            assert [json.loads(line) for line in self.shown.splitlines()] == kept[: self.shown.count(b"\n")]
        assert {run["state"] for run in wks("ls", "--all", "--json").json()} <= {"done", "interrupted"}
        with contextlib.closing(sqlite3.connect(wks.home / "state/wks.db")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert db.execute("PRAGMA foreign_key_check").fetchall() == []
        self.repo.git("fsck", "--strict", "--no-dangling")

    def check_nothing_left(self) -> None:
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not self.find(lambda _: True), "the processes to end", 60)
        assert self.find(lambda _: True) is None
        assert not (left := self.leftovers()), "\n".join(map(str, left))

    def check_work_is_kept(self) -> None:
        """The victim's files can be seen and applied, and removing it leaves nothing."""
        expected = self.repo.files() | FILES
        assert "+changed" in self.wks("diff", "victim").out
        self.wks("apply", "victim")
        assert self.repo.files() == expected
        self.wks("rm", "victim")
        self.check_nothing_left()
        assert list(self.wks.home.glob("cache/kept/*")) == []


def fill(folder: Path, spare: int) -> Path:
    """Leaves `spare` bytes of a small disk free, and returns the file that took the rest."""
    disk = os.statvfs(folder)
    assert os.path.ismount(folder) and disk.f_blocks * disk.f_frsize <= 1 << 30
    with open(folder / "filler", "wb", buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        filler.truncate(max(0, filler.tell() - spare))
    return folder / "filler"


def with_small_disk(folder: Path, megabytes: int, body: Callable[[], None]) -> None:
    """Runs `body` in a child that alone sees a tmpfs at `folder`, as a user with no subordinate ids."""
    new_user_and_mounts, bind = 0x10000000 | 0x20000, 0x1000
    libc, uid, gid = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()
    folder.mkdir()
    sys.stdout.flush()
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0, "it failed inside; see the captured stderr"
        return
    status = 1
    try:
        assert libc.unshare(new_user_and_mounts) == 0, os.strerror(ctypes.get_errno())
        for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            Path("/proc/self", name).write_text(text)
        assert libc.mount(b"/dev/null", b"/etc/subuid", None, bind, None) == 0
        assert libc.mount(b"none", bytes(folder), b"tmpfs", 0, b"size=%dm,mode=700" % megabytes) == 0
        body()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
