"""Two versions of wks that meet in one home."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.host import Process, processes, read_line, wait_until

pytestmark = pytest.mark.tiers("ns")
REFUSAL = "was written by a newer wks"
# Every command that reads or writes the record of runs.
COMMANDS = """
    run -- true, run --detach -- true, run --rm -- true, run -n 2 -- true, shell, shell r, exec r -- true, attach r,
    cp r:a b, sync r, pause r, resume r, continue r, stop r, rm --force r, checkpoint r, rollback r 1, fork r,
    diff r, apply r, db diff r, db shell r, ls, ls --all, show r, trace r, why r a, replay r, artifacts r,
    net log r, net block r, net waiting, net allow example.test, gc, gc --all --force, pool warm, tour
"""


def install_newer(wks):
    """Puts a copy with another version in the program's place, as an installer does."""
    version = wks("--version").out.split()[1]
    newer = version.translate(str.maketrans("012345678", "9" * 9))
    staged = Path(wks.binary + ".new")
    staged.write_bytes(Path(wks.binary).read_bytes().replace(version.encode() + b"\0", newer.encode() + b"\0"))
    staged.chmod(0o755)
    staged.rename(wks.binary)
    assert wks("--version").out.split()[1] == newer != version


def sql(wks, script):
    with closing(sqlite3.connect(wks.home / "state/wks.db", timeout=60)) as db:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        db.executescript(script)
    return version


def make_store_newer(wks):
    """Returns the version that it had."""
    return sql(wks, "ALTER TABLE run ADD COLUMN later TEXT; PRAGMA user_version = 999")


def store_bytes(wks):
    files = [path for path in wks.home.glob("state/wks.db*") if not path.name.endswith("-shm")]
    return {path.name: path.read_bytes() for path in files if path.stat().st_size}


def supervisors():
    return {p for p in processes() if p.is_supervisor}


def test_a_newer_wks_takes_over_the_pool_and_the_live_runs(wks, repo, tmp_path):
    wks.binary = shutil.copy(wks.binary, str(tmp_path / "wks"))
    live = wks.sh("echo one >note; sleep 900", "--detach").out.strip()
    (its_supervisor,) = supervisors()
    dead = wks.start("run", "--name", "dead", "--", "sh", "-c", "echo two >lost; echo ready; sleep 900")
    assert read_line(dead.stdout) == b"ready\n"
    os.kill(next(p.pid for p in processes(dead.pid) if p.is_supervisor), signal.SIGKILL)
    assert dead.wait(60) == 125
    del wks.env["WKS_POOL"]
    try:
        wks("pool", "warm")
        older = [Process(wks("pool", "--json").json()["pid"], 0, ())]
        older += [p for p in supervisors() if p.pid != its_supervisor.pid]
        assert len(older) > 1
        install_newer(wks)
        wks("run", "--", "true")
        assert wks("show", "--json").json()["start"] == "built"
        wait_until(lambda: not any(p.alive() for p in older), "the older daemon and its sandboxes to go")
        wks("pool", "warm")
        wks("run", "--", "true")
        assert wks("show", "--json").json()["start"] == "warm"
    finally:
        wks("daemon", "stop")
    assert its_supervisor.alive() and "running" in next(row for row in wks("ls").out.splitlines() if live in row)
    assert wks("exec", live, "--", "cat", "note").out == "one\n"
    wks("stop", live)
    assert "+one" in wks("diff", live).out and "+two" in wks("diff", "dead").out


def test_a_run_goes_on_when_the_store_is_upgraded_under_it(wks):
    client = wks.start("run", "--keep", "--", "sh", "-c", "echo ready; cat >note", stdin=subprocess.PIPE)
    assert read_line(client.stdout) == b"ready\n"
    version = make_store_newer(wks)
    said = client.communicate(b"one\n", 120)[1]
    assert client.returncode == 0 and b"keeps its sandbox" in said, said
    sql(wks, f"PRAGMA user_version = {version}")
    assert wks("exec", "last", "--", "cat", "note").out == "one\n"
    wks("stop")


def test_a_warm_sandbox_starts_no_run_in_a_newer_store(wks):
    del wks.env["WKS_POOL"]
    try:
        wks("pool", "warm")
        make_store_newer(wks)
        before = store_bytes(wks)
        assert REFUSAL in wks("run", "--", "true", status=125).err
    finally:
        wks("daemon", "stop")
    assert store_bytes(wks) == before


def test_every_command_refuses_a_newer_store_and_leaves_it_as_it_is(wks, repo):
    wks.sh("echo one >a", "--name", "r")
    wait_until(lambda: not supervisors(), "the run's supervisor to end")
    make_store_newer(wks)
    before, refs, templates = store_bytes(wks), repo.git("for-each-ref"), wks.templates()
    wrong = []
    del wks.env["WKS_POOL"]
    try:
        for words in map(str.split, COMMANDS.split(",")):
            result = wks(*words, status=None)
            if not result.returncode or REFUSAL not in result.err or "upgrade wks" not in result.err:
                wrong.append(result)
    finally:
        wks("daemon", "stop")
    assert not wrong
    assert REFUSAL in " ".join(wks("doctor", status=None).out.split())
    dashboard = wks.spawn(columns=400)
    dashboard.expect(REFUSAL)
    assert dashboard.wait() != 0
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "create", "arguments": {}}}
    server = wks.start("mcp", stdin=subprocess.PIPE)
    server.stdin.write(json.dumps(call).encode() + b"\n")
    server.stdin.flush()
    assert REFUSAL.encode() in read_line(server.stdout)
    server.communicate(timeout=60)
    assert (store_bytes(wks), repo.git("for-each-ref"), wks.templates()) == (before, refs, templates)
