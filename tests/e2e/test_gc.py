"""wks rm, wks gc and the setting `retention`. Whatever removes images here has an images folder of its own."""

import fcntl
import os
import sqlite3
import time
from contextlib import closing

import pytest

from support import Repo

DAY = 86400
MB = 2**20
only_ns = pytest.mark.tiers("ns")


def run(wks, script, *flags) -> str:
    wks.sh(script, *flags)
    return wks("show", "last", "--json").json()["id"]


def gc(wks, *flags):
    """wks gc, with the shared images out of its sight."""
    images = wks.home / "cache/images"
    hidden = images.rename(wks.home / "shared-images")
    try:
        return wks("gc", *flags)
    finally:
        hidden.rename(images)


def query(wks, sql) -> list:
    with closing(sqlite3.connect(wks.home / "state/wks.db", timeout=30)) as db, db:
        return [row[0] for row in db.execute(sql)]


def runs(wks) -> set[str]:
    return set(query(wks, "SELECT id FROM run"))


def age_runs(wks) -> None:
    query(wks, "UPDATE run SET started = 1, ended = 2")


def refs(repo) -> list[str]:
    return [ref for ref in repo.git("for-each-ref", "--format=%(refname)").split() if ref.startswith("refs/wks")]


def dummy(path, days, megabytes=1):
    """Makes a file that, like its folder, was last used so many days ago."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(megabytes * MB))
    for each in (path, path.parent):
        os.utime(each, (time.time() - days * DAY,) * 2)
    return path


@only_ns
def test_rm_takes_everything_but_asks_about_changes(wks, repo, tmp_path, env):
    repo.git("submodule", "add", Repo(tmp_path / "lib", env).seed(), "lib")
    repo.commit()
    made = run(wks, "echo x > new; echo y > lib/new; seq 300000", "--artifact", "new")
    assert "--force" in wks("rm", made, status=1).err
    assert "there is no run" in wks("rm", "--force", made, "nonsense", status=1).err
    terminal = wks.spawn("rm", made)
    terminal.expect("not applied")
    terminal.send("n\n")
    terminal.expect("not removed")
    wks("apply", made, "--", "new")
    wks("rm", made, status=1)
    assert runs(wks) == {made}

    wks("apply", made)
    assert "freed" in wks("rm", "last").err
    assert not runs(wks) and not refs(repo) and not refs(Repo(repo / "lib", env))
    assert query(wks, "SELECT count(*) FROM event") == [0]
    assert not list(wks.home.glob("state/runs/*"))
    assert sum(path.stat().st_size for path in wks.home.glob("state/wks.db*")) < MB / 4


@only_ns
def test_rm_stops_a_live_run(wks, repo):
    live = run(wks, "echo x > new", "--keep")
    wks("checkpoint", live, "first")
    wks("rm", live, status=1)
    wks("exec", live, "--", "true")
    wks("rm", "-f", live)
    assert not runs(wks) and not refs(repo) and not wks.sandboxes()
    assert not (wks.home / "cache/kept" / live).exists()


@only_ns
def test_gc_spares_work_until_forced(wks, repo):
    plain = run(wks, "true")
    applied = run(wks, "echo x > applied")
    wks("apply", applied)
    branched = run(wks, "echo x > branched")
    wks("apply", branched, "--branch", "topic")
    unapplied = run(wks, "echo x > unapplied")
    aside = run(wks, "git checkout -qb aside; git commit -qm aside --allow-empty; git checkout -q main")
    paused = run(wks, "echo data > ~/data", "--keep")
    wks("pause", paused)
    assert gc(wks, "--json").json()["removed"] == []

    age_runs(wks)
    query(wks, "UPDATE run SET applied = 1")
    assert "Would free" in gc(wks, "--dry-run").out and len(runs(wks)) == 6
    report = gc(wks, "--json").json()
    assert set(report["removed"]) == {plain, applied, branched}
    assert (set(report["unapplied"]), report["unfinished"]) == ({unapplied, aside}, [paused])
    assert wks("exec", paused, "--", "sh", "-c", "cat ~/data").out == "data\n"

    gc(wks, "--force")
    assert not runs(wks) and not refs(repo)


@only_ns
def test_all_keeps_what_is_in_use_and_removes_what_a_sandbox_owned(fresh_wks):
    wks = fresh_wks
    wks.configure(cache=["build"], setup=["mkdir -m 700 ~/own; head -c 5M /dev/urandom > ~/own/file"])
    wks.sh("mkdir build; echo x > build/x")
    live = run(wks, "true", "--keep")
    assert any(map(is_locked, (wks.home / "cache/images").glob("*.ids-*")))
    assert gc(wks, "--all", "--json").json()["in_use"] == 1 and len(wks.templates()) == 1
    wks("rm", live)
    wks("pool", "warm", env={"WKS_POOL": "1"})
    assert gc(wks, "--all", "--json").json()["kinds"]["templates"]["bytes"] > 5 * MB
    assert [path.name for path in wks.home.glob("cache/*/*") if path.parent.name != "images"] == []
    assert len(runs(wks)) == 1


def is_locked(path) -> bool:
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    except BlockingIOError:
        return True
    finally:
        os.close(fd)


def test_size_is_bounded_oldest_first(cli):
    images, cache = cli.own_images(borrow=False), cli.home / "cache"
    old, new = dummy(cache / "templates/old/ram", 9), dummy(cache / "templates/new/ram", 2)
    stale = dummy(cache / "folders/stale/index", 40)
    debs = dummy(images / "apt/a.deb", 5)
    tar, form = dummy(images / "aa.tar", 50), dummy(images / "aa.squashfs", 50)
    (images / "recipe.image").symlink_to("aa")
    scratch = dummy(cache / "sandboxes/dead/disk", 0)
    socket = dummy(cli.home / "state/sockets/0123abcd", 0, 0)
    everything = [old, new, stale, debs, tar, form, scratch, socket]

    def left():
        return [path for path in everything if path.exists()]

    assert cli("gc", "--all", "--dry-run", "--json").json()["freed"] >= 7 * MB and left() == everything
    assert "Freed 2" in cli("gc").out
    assert left() == [old, new, debs, tar, form]
    cli.configure(retention={"size": "4M"})
    cli("gc")
    assert left() == [new, tar, form]
    with open(form) as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        assert "Kept 1 item" in cli("gc", "--all").out
    assert left() == [tar, form]
    cli("gc", "--all")
    assert not list(cache.glob("*/*"))


def test_a_snapshot_keeps_its_image_and_a_linked_folder_is_left(cli, tmp_path):
    images = cli.own_images(borrow=False)
    needed, other = dummy(images / "aa.own-id/file", 9, 2), dummy(images / "bb.own-id/file", 9, 2)
    dummy(cli.home / "cache/kept/0123abcd/sandbox/machine/needs", 0).write_text(f"{needed.parent}\n")
    cli.configure(retention={"size": "1M"})
    cli("gc")
    assert needed.exists() and not other.exists()

    images.symlink_to(images.rename(tmp_path / "elsewhere"))
    cli("gc", "--all")
    assert needed.exists() and not list(cli.home.glob("cache/kept/*"))


def test_bad_retention_removes_nothing(cli):
    cli.own_images(borrow=False)
    template = dummy(cli.home / "cache/templates/old/ram", 90)
    cli.configure(retention={"runs": "soon"})
    assert "retention.runs: 'soon' is not a time" in cli("gc", status=1).err
    assert template.exists()
