"""Recovering the changes of a run whose sandbox went down."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from support.dashboard import Dashboard
from support.data import services
from support.host import processes, read_line, wait_until
from support.sandbox import assert_nothing_left
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.slow_when_emulated
NS = pytest.mark.tiers("ns")


def kill(victim):
    os.kill(victim.pid, signal.SIGKILL)
    wait_until(lambda: not victim.alive(), "its death")


def kill_run(wks, run, part="is_supervisor"):
    """For a run that is the only one."""
    before = processes()
    kill(next(p for p in before if getattr(p, part)))
    wait_until(lambda: not any(p.alive() for p in before if p.is_sandbox), "the sandbox to end")
    wait_until(lambda: shown(wks, run)["state"] not in ("running", "kept"), "the run to end")


def crash(wks, script, *flags, part="is_supervisor", verb="run", sync="sync"):
    """Returns the run's id and what its client said."""
    client = wks.start(verb, *flags, "--", "sh", "-ec", f"{script}\n{sync}; echo ready; exec sleep 900")
    assert read_line(client.stdout) == b"ready\n"
    run = shown(wks)["id"]
    kill(next(p for p in processes(client.pid) if getattr(p, part)))
    said = client.communicate(timeout=120)[1].decode()
    assert client.returncode == 125
    return run, said


def shown(wks, run="last"):
    return wks("show", run, "--json").json()


def changed(wks, run):
    return {f["path"]: f["status"] for f in wks("diff", run, "--json").json()["files"]}


def with_git(wks, folder, at_ref):
    """Variables with which git runs a shell line in place of saving a run's result. "$@" is the real thing."""
    (folder / "git").write_text(
        f'#!/bin/sh\nset -- {shutil.which("git")} "$@"\ncase "$*" in *update-ref*refs/wks/*) {at_ref}; exit 1;; esac\nexec "$@"\n'
    )
    (folder / "git").chmod(0o755)
    return {"PATH": f"{folder}:{wks.env['PATH']}"}


def remains(wks):
    return list(wks.home.glob("cache/kept/*/remains")) + [p for p in wks.sandboxes() if (p / "heir").is_symlink()]


def assert_tidy(wks):
    wait_until(lambda: not wks.sandboxes(), "all sandboxes to go")
    assert_nothing_left(wks)
    assert not list(wks.home.glob("cache/kept/*"))


@pytest.mark.parametrize("part", ["is_supervisor", "is_sandbox"])
def test_only_what_the_run_changed_is_recovered(wks, repo, part):
    repo.commit({"edited": "one\n", "gone": "x\n", "dirty": "old\n", "dropped": "x\n", ".gitignore": "*.o\n"})
    repo.write("dirty", "mine\n")
    repo.write("draft", "mine\n")
    repo.write("untouched", "mine\n")
    (repo / "link").symlink_to("draft")
    (repo / "dropped").unlink()
    script = "echo two >>edited; git commit -qm inside edited; rm gone; echo more >>draft; mkdir d; echo n >d/new; : >a.o"
    run, said = crash(wks, script, "-e", "TOKEN=made-up-value", part=part)
    assert f"'wks diff {run}' recovers" in said
    assert shown(wks, run)["state"] == "interrupted"
    assert f"wks diff {run}" in wks("show", run).out
    assert "made-up-value" not in (remains(wks)[0] / "run.json").read_text()
    repo.write("untouched", "edited since\n")
    repo.commit({"later": "x\n"})
    assert changed(wks, run) == {"edited": "modified", "gone": "deleted", "draft": "modified", "d/new": "added"}
    assert shown(wks, run)["state"] == "interrupted"
    assert repo.git("log", "-1", "--format=%s", f"refs/wks/{run}^2").strip() == "inside"
    assert_tidy(wks)
    wks("apply", run)
    assert [repo.read(name) for name in ("draft", "dirty", "untouched")] == ["mine\nmore\n", "mine\n", "edited since\n"]


def test_one_synced_file_brings_no_false_changes(wks, repo):
    repo.write("README.md", "mine\n")
    repo.write("draft", "mine\n")
    run, _ = crash(wks, "echo work >note", sync="sync note .")
    assert changed(wks, run) == {"note": "added"}


def test_a_kept_run_is_recovered_after_a_sync_and_a_resume(wks, repo):
    wks.sh("echo one >note", "--keep")
    run = shown(wks)["id"]
    wks("pause", run)
    wks("resume", run)
    repo.write("README.md", "carried in\n")
    wks("sync", run)
    wks("exec", run, "--", "sh", "-c", "echo two >>note; sync")
    kill_run(wks, run)
    assert changed(wks, run) == {"note": "added"}
    assert "+one\n+two\n" in wks("diff", run).out


@NS
def test_apply_and_continue_recover_too(wks, repo):
    first, _ = crash(wks, "echo one >note")
    second, _ = crash(wks, "echo two >>note", first, verb="continue")
    wks("apply", second)
    assert repo.read("note") == "one\ntwo\n"
    assert_tidy(wks)


@NS
@pytest.mark.slow
def test_submodules_and_staged_runs_are_recovered(wks, repo, make_repo):
    repo.git("submodule", "add", "-q", make_repo("library"), "lib")
    repo.commit()
    repo.write("lib/draft", "mine\n")
    run, _ = crash(wks, "echo more >>lib/draft; rm lib/README.md")
    assert changed(wks, run) == {"lib/draft": "modified", "lib/README.md": "deleted"}
    repo.write("a", "staged\n")
    repo.git("add", "a")
    repo.write("a", "not staged\n")
    run, _ = crash(wks, "echo more >>a", "--staged")
    assert changed(wks, run) == {"a": "modified"} and " staged\n+more\n" in wks("diff", run).out


@NS
def test_the_dashboard_recovers_too(wks):
    crash(wks, "echo rescued-line >note")
    with Dashboard(wks) as board:
        board.keys("4")
        board.wait_for("A note", "rescued-line")


def test_a_warm_sandbox_knows_of_edits_while_it_waited(wks, repo):
    repo.commit({"a": "old\n", "b": "old\n"})
    del wks.env["WKS_POOL"]
    try:
        wks("pool", "warm")
        repo.write("a", "mine\n")
        repo.write("c", "mine\n")
        (repo / "b").unlink()
        # A kept run tells the daemon before it starts, so it cannot bring the daemon back afterwards.
        client = wks.start("run", "--keep", "--", "sh", "-c", "echo more >>a; sync a; echo ready; exec sleep 900")
        assert read_line(client.stdout) == b"ready\n"
    finally:
        wks("daemon", "stop")
    wks.env["WKS_POOL"] = "0"
    wait_until(lambda: sum(p.is_supervisor for p in processes()) == 1, "the pool to go")
    assert shown(wks)["start"] == "warm"
    kill_run(wks, "last")
    assert changed(wks, "last") == {"a": "modified"}
    assert " mine\n+more\n" in wks("diff").out


@NS
@pytest.mark.parametrize("part", ["is_supervisor", "is_sandbox"])
def test_nothing_is_kept_of_a_run_with_rm(wks, part):
    _, said = crash(wks, "echo one >note", "--rm", part=part)
    assert "wks diff" not in said and not remains(wks)


@NS
def test_rescues_may_be_killed_and_may_meet(wks, repo, tmp_path):
    run, _ = crash(wks, "echo one >note")
    assert "try again" in wks("diff", run, env=with_git(wks, tmp_path, "kill -KILL $PPID"), status=1).err
    readers = [wks.start("diff", run) for _ in range(3)]
    assert all(b"+one\n" in reader.communicate(timeout=120)[0] and reader.returncode == 0 for reader in readers)
    assert_tidy(wks)


@NS
def test_a_rescue_runs_no_command_and_outlasts_its_template(fresh_wks, repo):
    wks = fresh_wks
    repo.commit({".devcontainer.json": json.dumps({"postStartCommand": "echo started >>log"})})
    wks("trust", "--yes")
    run, _ = crash(wks, "echo more >>README.md")
    wks("recipe", "build", "--refresh")
    wks("gc")
    assert changed(wks, run) == {"README.md": "modified", "log": "added"}
    assert wks("diff", run).out.count("+started") == 1
    assert_tidy(wks)


@NS
def test_rm_and_gc_lose_no_work_unless_forced(fresh_wks, repo):
    wks = fresh_wks
    forced, worked, idle, crowded = (crash(wks, script)[0] for script in ("echo 1 >a", "echo 2 >b", ":", "echo 3 >c; head -c 2M /dev/zero >/tmp/big"))
    wks("rm", "--force", forced)
    assert "not applied" in wks("rm", worked, status=1).err
    wks("rm", idle)
    assert len(remains(wks)) == 1
    wks("gc", "--all", "--dry-run")
    wks("gc")
    assert len(remains(wks)) == 1
    wks.configure(retention={"size": "1M"})
    wks("gc")
    assert_tidy(wks)
    assert changed(wks, worked) == {"b": "added"} and changed(wks, crowded) == {"c": "added"}
    wks.configure()
    last, _ = crash(wks, "echo 4 >d")
    wks("gc", "--all")
    assert not wks.templates() and not remains(wks) and changed(wks, last) == {"d": "added"}


@NS
@pytest.mark.slow
def test_a_failed_rescue_names_its_cause_and_keeps_the_remains(fresh_wks):
    wks = fresh_wks
    run, _ = crash(wks, "echo one >note")
    (template,) = wks.templates()
    template.rename(wks.home / "away")
    assert "has been deleted" in wks("diff", run, status=1).err
    assert "--force gives them up" in wks("rm", run, status=1).err
    (wks.home / "away").rename(template)
    assert changed(wks, run) == {"note": "added"}


def test_a_result_that_was_saved_is_not_replaced_by_an_older_disk(wks, repo, tmp_path):
    script = "git checkout -qb side; git commit -qm aside --allow-empty; git checkout -q main"
    script += "; echo old >note; chmod 666 note; sync note .; echo new >>note; echo late >late"
    wks.sh(script, env=with_git(wks, tmp_path, '"$@"; kill -KILL $PPID'), status=125)
    run = shown(wks)["id"]
    saved = repo.git("rev-parse", f"refs/wks/{run}")
    if wks.tier == "ns":  # which has no writes that wait for a sync
        (remains(wks)[0] / "store/ws/upper/note").write_text("old\n")
    assert "+old\n+new\n" in wks("diff", run).out
    assert repo.git("rev-parse", f"refs/wks/{run}") == saved
    assert repo.git("log", "-1", "--format=%s", f"refs/wks-branches/{run}/side") == "aside"
    assert shown(wks, run)["changes"]["files"] == 2
    assert_tidy(wks)


@NS
def test_a_result_that_was_about_to_be_saved_is_recovered(wks, tmp_path):
    wks.sh("echo one >note", env=with_git(wks, tmp_path, "kill -KILL $PPID"), status=125)
    assert changed(wks, "last") == {"note": "added"}


@NS
def test_gc_recovers_old_remains_and_keeps_their_work(fresh_wks):
    wks = fresh_wks
    worked, idle, young = (crash(wks, script)[0] for script in ("echo 1 >a", ":", "echo 2 >b"))
    assert {run["state"] for run in wks("ls", "--all", "--json").json()} == {"interrupted"}
    with closing(sqlite3.connect(wks.home / "state/wks.db", timeout=60)) as db, db:
        db.execute("UPDATE run SET started = 1, ended = 2 WHERE id != ?", [young])
    wks("gc")
    assert [path.parent.name for path in remains(wks)] == [young]
    assert {run["id"] for run in wks("ls", "--all", "--json").json()} == {worked, young}, idle
    assert changed(wks, worked) == {"a": "added"}


@pytest.mark.slow
def test_a_run_with_databases_is_recovered_without_them(wks, repo, tmp_path):
    with closing(sqlite3.connect(repo / "tracked.db")) as db:
        db.execute("CREATE TABLE stale (v)")
    repo.write("seed.sql", "CREATE TABLE t (v int);")
    seeded = {"seed": "seed.sql"}
    services(repo, postgres=seeded, redis={}, sqlite={"path": "tracked.db", **seeded}, loose={"engine": "sqlite", **seeded})
    repo.commit()
    wks("run", "--", "true", env=network_env(), timeout=IMAGE_TIMEOUT)
    insert = "'INSERT INTO t VALUES (1)'"
    run, _ = crash(wks, f"psql -qc {insert}; redis-cli set a 1 >/dev/null; sqlite3 loose.db {insert}; echo one >note")
    seed = (repo / "seed.sql").rename(tmp_path / "seed.sql")
    assert changed(wks, run) == {"note": "added"}
    seed.rename(repo / "seed.sql")
    run, _ = crash(wks, f"sqlite3 tracked.db {insert}", part="is_sandbox")
    assert changed(wks, run) == {"tracked.db": "modified"}
    assert_tidy(wks)
    assert wks.sh("psql -Atc 'SELECT count(*) FROM t'; sqlite3 loose.db 'SELECT count(*) FROM t'").out == "0\n0\n"
