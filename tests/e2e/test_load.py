"""Many runs at once, and processes that stay for long: nothing fails, is mixed up or grows."""

import json
import os
import re
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import astuple, dataclass
from time import monotonic

import pytest
from support import host
from support.dashboard import Dashboard

only_ns = pytest.mark.tiers("ns")
AT_ONCE = 16
MB = 2**20
# The word stands in every stream, file and process of its run.
MARKED = """
    read word; cat README.md; ls
    seq -f "$word out %g" 300; seq -f "$word err %g" 300 >&2
    echo $word >$word.txt; echo $word >>README.md; /bin/echo $word
    exit $0
"""
NOISY = "seq 100000; for i in $(seq 20); do /bin/echo $i >/tmp/$i; done"


@dataclass(frozen=True)
class Usage:
    threads: int
    descriptors: int
    kilobytes: int

    @staticmethod
    def of(pid: int) -> "Usage":
        status = host.Process(pid, 0, ()).status()
        return Usage(int(status["Threads"]), len(os.listdir(f"/proc/{pid}/fd")), int(status["RssAnon"].split()[0]))

    def is_within(self, earlier: "Usage", kilobytes: int) -> bool:
        counts = self.threads <= earlier.threads and self.descriptors <= earlier.descriptors
        return counts and self.kilobytes <= earlier.kilobytes + kilobytes


@pytest.fixture
def wks(fresh_wks):
    del fresh_wks.env["WKS_POOL"]
    yield fresh_wks
    fresh_wks("daemon", "stop")


def at_once(action, items) -> list:
    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        return list(pool.map(action, items))
    finally:
        pool.shutdown(cancel_futures=True)


def marked_run(wks, repo, number: int) -> str:
    """Checks all that the run left, while others are at work. Returns its id."""
    word, status = f"mark{number:04}", number % 3
    command = ["sh", "-ec", MARKED, str(status)]
    done = wks("run", "-q", "--name", word, "--", *command, input=f"{word}\n", cwd=repo, status=status)
    out, err = ("".join(f"{word} {stream} {n}\n" for n in range(1, 301)) for stream in ("out", "err"))
    assert (done.out, done.err) == (f"{repo.path.name}\nREADME.md\n{out}{word}\n", err)

    events = wks("trace", word, "--json", cwd=repo).json_lines()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert set(re.findall(r"mark\d{4}\b", json.dumps(events))) == {word}
    for stream, text in (("stdout", done.out), ("stderr", done.err)):
        assert "".join(event["text"] for event in events if event.get("stream") == stream) == text
    assert ["/bin/echo", word] in [event.get("argv") for event in events]
    assert f"/workspaces/{repo.path.name}/{word}.txt" in [event.get("path") for event in events]
    assert (events[-1]["event"], events[-1]["exit_code"]) == ("end", status)

    changes = re.findall(r"^[-+].*", wks("diff", word, cwd=repo).out, re.M)
    edited, added = ["--- a/README.md", "+++ b/README.md"], ["--- /dev/null", f"+++ b/{word}.txt"]
    assert changes == [*edited, f"+{word}", *added, f"+{word}"]
    return events[0]["run"]


def daemon_at_rest(wks) -> int:
    wks("pool", "drain")
    host.wait_until(lambda: not any(p.is_supervisor or p.is_sandbox for p in host.processes()), "the sandboxes to end")
    return wks("pool", "--json").json()["pid"]


@only_ns
@pytest.mark.parametrize("first, total", [(24, 48), pytest.param(100, 500, marks=pytest.mark.slow)])
def test_runs_at_once_stay_apart_and_the_daemon_stays_flat(wks, make_repo, first, total):
    """The first ones race to make the store, the templates and the daemon; the others, for warm sandboxes."""
    repos = [make_repo(f"project{n}") for n in range(4)]
    for repo in repos:
        repo.commit({"README.md": f"{repo.path.name}\n"})

    def run(number: int) -> str:
        return marked_run(wks, repos[number % len(repos)], number)

    ids = at_once(run, range(first))
    daemon = daemon_at_rest(wks)
    before = Usage.of(daemon)
    for repo in repos:
        wks("pool", "warm", cwd=repo)
    ids += at_once(run, range(first, total))
    assert len(set(ids)) == total and wks("pool", "--json").json()["runs"]["warm"]
    assert daemon_at_rest(wks) == daemon
    host.wait_until(lambda: Usage.of(daemon).is_within(before, 128), f"the daemon to be back at {before}")

    assert not wks.sandboxes()
    for n, repo in enumerate(repos):
        refs = repo.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/wks").split()
        assert sorted(refs) == sorted(ids[n :: len(repos)]) and not repo.status()
        repo.git("fsck", "--strict")
    with closing(sqlite3.connect(wks.home / "state/wks.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT state, count(*) FROM run GROUP BY state").fetchall() == [("done", total)]


def size_of(folder) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


@only_ns
@pytest.mark.slow
def test_an_open_dashboard_lets_the_store_shrink(wks):
    state = wks.home / "state"

    def run(_: int) -> int:
        wks.sh(NOISY, stdout=subprocess.DEVNULL)
        return (state / "wks.db-wal").stat().st_size

    wks.sh("echo the first")
    with Dashboard(wks, 120, 40) as board:
        board.wait_for("the first")
        logs = at_once(run, range(200))
        board.wait_for("/201 ")
        assert max(logs) < 32 * MB and size_of(state) > 100 * MB

        wks("rm", *(run["id"] for run in wks("ls", "--all", "--json").json()))
        board.wait_gone("seq 100000")
        assert size_of(state) < MB


@pytest.mark.slow
@pytest.mark.tiers(*host.VM_TIERS)
@pytest.mark.parametrize("how", ["paused", "frozen"])
def test_the_dashboard_stays_flat_beside_a_vm_that_is_still(make_wks, shared_dir, repo, tier, image, how):
    """A frozen VM is one whose QEMU has been stopped behind wks's back. The views of changes and data ask it."""
    wks = make_wks(shared_dir / tier, repo, tier)
    wks.forget()
    wks.sh("echo fresh >made.txt; echo spoken", "--keep", "--name", "job")
    with Dashboard(wks, 120, 40) as board:

        def tour(seconds: int) -> Usage:
            """The least of each count in the second half, since a view holds more while it asks."""
            seen, end = [], monotonic() + seconds
            while monotonic() < end:
                board.keys(*"1234", "?")
                board.wait_for("Help")
                board.keys("Escape", "5")
                board.wait_for("spoken")
                seen.append(astuple(Usage.of(board.pid)))
            return Usage(*map(min, zip(*seen[len(seen) // 2 :])))

        board.keys("4")
        board.wait_for("A made.txt")
        if how == "paused":
            wks("pause", "job")
            board.wait_for("paused")
        else:
            (qemu,) = (process for process in host.processes() if process.is_qemu)
            os.kill(qemu.pid, signal.SIGSTOP)
        before, after = tour(15), tour(45)
        assert after.is_within(before, 1024)
