"""The daemon and its warm sandboxes."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from support import host
from support.servers import Certificates
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.tiers("ns")
EVERY_TIER = pytest.mark.tiers("ns", "emulated", "kvm")
PORTRAIT = r"""
    find . ~ /tmp /etc -path ./.git -prune -o -printf '%p %y %m %u\n' 2>/dev/null | sort
    cat *.txt; git status --porcelain; git rev-parse HEAD; id; umask; ulimit -a; nice
    env | sed -E 's/^(WKS_RUN[A-Z_]*|HOSTNAME)=.*/\1/' | sort
    for p in /proc/[0-9]*; do if [ -n "$(tr -d '\0' <$p/cmdline)" ]; then cat $p/comm; fi; done 2>/dev/null >~/names
    sort ~/names
"""
IDENTITY = "head -c 16 /dev/urandom | od -An -tx8 | tr -d ' '; cat /proc/sys/kernel/random/boot_id /etc/machine-id"


@pytest.fixture(autouse=True)
def pool_on(wks):
    del wks.env["WKS_POOL"]
    yield
    wks("daemon", "stop")


def status(wks):
    return wks("pool", "--json").json()


def ready(wks):
    return {Path(row["repo"]).name: row["ready"] for row in status(wks)["repos"] if row["ready"]}


def start(wks, **options):
    return wks("show", "--json", **options).json()["start"]


def configure(repo, **settings):
    repo.write(".devcontainer/devcontainer.json", json.dumps({"customizations": {"wks": settings}}))


def daemon(wks):
    return host.Process(status(wks)["pid"], 0, ())


def check_equivalence(wks, repo):
    repo.commit({"kept.txt": "committed\n"})
    repo.write("new.txt", "untracked\n")
    portraits = {}
    for expected in ("built", "restored", "warm"):
        wks("pool", "warm" if expected == "warm" else "drain")
        portraits[expected] = wks.sh(PORTRAIT, cwd=repo).out
        assert start(wks, cwd=repo) == expected
    assert "committed\nuntracked\n" in portraits["built"]
    assert portraits["built"] == portraits["restored"] == portraits["warm"]


def test_built_restored_and_warm_are_equivalent(wks, fresh_repo):
    wks.cwd = fresh_repo
    check_equivalence(wks, fresh_repo)
    pool = status(wks)
    assert pool["runs"] == {"built": 1, "restored": 1, "warm": 1} and pool["hit_rate"] == pytest.approx(1 / 3)
    wks("pool", "warm")
    shown = wks("pool").out
    assert str(fresh_repo.path) in shown and "Hit rate 33%" in shown and status(wks)["memory"] > 0


@pytest.mark.slow
@pytest.mark.tiers("emulated", "kvm")
def test_built_restored_and_warm_vms_are_equivalent(wks, fresh_repo):
    wks.cwd = fresh_repo
    check_equivalence(wks, fresh_repo)


@EVERY_TIER
def test_warm_clones_are_fresh_and_have_the_last_save(wks, repo):
    wks.configure(pool={"size": 1})
    seen = []
    for wait in (3, 0):
        wks("pool", "warm")
        time.sleep(wait)
        before = int(time.time())
        repo.write("saved.txt", f"after {wait}\n")
        marks = "/tmp/mark ~/mark mark /dev/shm/mark"
        script = f"cat saved.txt; date +%s; {IDENTITY}; for f in {marks}; do test ! -e $f; touch $f; done"
        saved, now, *identity = wks.sh(script).out.splitlines()
        assert start(wks) == "warm" and saved == f"after {wait}"
        assert before - 1 <= int(now) <= time.time() + 1
        seen += identity
    assert len(set(seen)) == 6


@EVERY_TIER
@pytest.mark.slow
def test_sandboxes_that_sat_for_minutes_have_the_time_and_accept_a_new_certificate(wks, repo, tmp_path):
    wks.configure(pool={"size": 1})
    wks("run", "--keep", "--name", "paused", "--", "true")
    wks("pause", "paused")
    wks("pool", "warm")
    time.sleep(180)
    issued = Certificates(tmp_path)
    script = f"""echo '{issued.ca.read_text()}' >/tmp/ca; echo '{issued.certificate.read_text()}' >/tmp/new
        echo ready; read -r go; date +%s.%N; openssl verify -CAfile /tmp/ca /tmp/new"""

    def check(*command):
        process = wks.start(*command, "--", "sh", "-ec", script, stdin=-1)
        host.read_line(process.stdout)
        before = time.time()
        process.stdin.write(b"\n")
        process.stdin.flush()
        assert before - 2 <= float(host.read_line(process.stdout)) <= time.time() + 2
        assert process.communicate(timeout=240)[0] == b"/tmp/new: OK\n"

    check("run")
    assert start(wks) == "warm"
    wks("continue", "paused")
    check("exec", "paused")


def test_a_long_home_with_a_space_has_a_daemon_warm_sandboxes_and_kept_runs(make_wks, tmp_path, repo, tier):
    wks = make_wks(tmp_path / ("a b" + "x" * 200), repo, tier)
    del wks.env["WKS_POOL"]
    wks("pool", "warm")
    wks("run", "--", "true")
    assert start(wks) == "warm"
    wks.sh("echo kept >/tmp/note", "--keep")
    assert wks("exec", "last", "--", "cat", "/tmp/note").out == "kept\n"


def test_twelve_runs_at_once_with_a_pool_of_two(wks):
    wks.configure(pool={"size": 2})
    wks("pool", "warm")
    script = "echo $0 >>/tmp/mine; sleep 0.3; cat /tmp/mine /etc/machine-id"
    runs = [wks.start("run", "--", "sh", "-ec", script, str(n)) for n in range(12)]
    lines = [run.communicate(timeout=120)[0].decode().split() for run in runs]
    assert [run.returncode for run in runs] == [0] * 12
    assert [line[:-1] for line in lines] == [[str(n)] for n in range(12)]
    assert len({line[-1] for line in lines}) == 12
    host.wait_until(lambda: ready(wks) == {"repo": 2}, "the burst to fill the pool")
    pool = status(wks)
    assert sum(pool["runs"].values()) == 12 and pool["runs"]["warm"] >= 1 and pool["repos"][0]["wanted"] == 2


def test_runs_without_a_pause_do_not_starve_the_refill(wks):
    for _ in range(10):
        wks("run", "--", "true")
    assert status(wks)["runs"]["warm"] >= 3


def test_a_changed_lockfile_is_built_in_the_background_and_never_stale(wks, repo):
    repo.commit({"package-lock.json": "one\n"})
    configure(repo, setup=["cp package-lock.json ~/pooled"])
    wks("pool", "warm")
    repo.write("package-lock.json", "two\n")
    assert wks.sh("cat ~/pooled").out == "two\n"
    wks("pool", "warm")
    known = set(wks.templates())
    repo.commit({"package-lock.json": "three\n"})
    host.wait_until(lambda: set(wks.templates()) - known, "the background build")
    wks("pool", "warm")
    assert wks.sh("cat ~/pooled").out == "three\n" and start(wks) == "warm"
    known = set(wks.templates())
    wks("pool", "warm")
    configure(repo, setup=["echo four >~/pooled"])
    host.wait_until(lambda: set(wks.templates()) - known, "the build for the new settings")
    wks("pool", "warm")
    assert wks.sh("cat ~/pooled").out == "four\n" and start(wks) == "warm"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["feature", "dockerfile"])
def test_an_edit_of_what_the_image_is_made_from_is_never_stale(wks, repo, registry, kind):
    stamp = "cat /proc/sys/kernel/random/uuid >/built"
    if kind == "feature":
        recipe, source = {"image": registry.busybox, "features": {"./mine": {}}}, ".devcontainer/mine/install.sh"
        repo.write(".devcontainer/mine/devcontainer-feature.json", '{"id": "mine"}')
    else:
        recipe, source = {"build": {"dockerfile": "Dockerfile"}}, ".devcontainer/copied.sh"
        repo.write(".devcontainer/Dockerfile", f"FROM {registry.busybox}\nCOPY copied.sh /\nRUN sh /copied.sh\n")
    repo.write(".devcontainer/devcontainer.json", json.dumps(recipe))
    patient = {"env": network_env(), "timeout": IMAGE_TIMEOUT}

    def edit(word):
        repo.write(source, f"#!/bin/sh\necho {word} >/marker; {stamp}\n")
        wks("trust", "--yes")
        return wks.sh("cat /marker /built", **patient).out

    first = edit("one")
    wks("pool", "warm", **patient)
    repo.write(".devcontainer/notes.txt", "unrelated\n")
    assert wks.sh("cat /marker /built", **patient).out == first and start(wks) == "warm"
    wks("pool", "warm", **patient)
    assert (first.split()[0], edit("two").split()[0]) == ("one", "two")


def test_a_failed_build_is_shown_and_waits_before_the_next_try(wks, repo):
    configure(repo, setup=["echo the-$((6 * 7)); exit 7"])
    assert "the-42" in wks("pool", "warm", status=1).err
    row = status(wks)["repos"][0]
    assert "status 7" in row["error"] and row["retry_seconds"] > 0 and row["build"] is None
    assert "the-42" in wks("pool").out
    configure(repo)
    wks("pool", "warm")
    assert status(wks)["repos"][0]["error"] is None


def test_the_budget_evicts_the_least_recently_used(wks, make_repo):
    other = make_repo("other")
    wks("pool", "warm")
    wks("pool", "warm", cwd=other)
    costs = [row["memory"] for row in status(wks)["repos"]]
    wks.configure(pool={"memory": max(costs) + min(costs) // 2})
    assert ready(wks) == {"other": 1} and "pool.memory" in wks("pool").out
    shutil.rmtree(other)
    assert [Path(row["repo"]).name for row in status(wks)["repos"]] == ["repo"]
    wks.configure(pool={"memory": "1M"})
    assert "pool.memory" in wks("pool", "warm", status=1).err


def test_idle_time_ends_the_sandboxes_and_then_the_daemon(wks):
    wks("pool", "warm")
    process = daemon(wks)
    wks.configure(pool={"idle": "1s"})
    host.wait_until(lambda: not process.alive(), "the daemon to leave")
    assert wks.sandboxes() == [] and status(wks)["pid"] is None


def test_size_zero_turns_the_pool_off(wks):
    wks.configure(pool={"size": 0})
    wks("run", "--", "true")
    assert status(wks)["pid"] is None
    assert "pool.size" in wks("pool", "warm", status=1).err


@pytest.mark.parametrize("command", ["pool drain", "daemon stop"])
def test_drain_and_stop_leave_only_the_runs(wks, command):
    wks("pool", "warm")
    process = daemon(wks)
    run = wks.start("run", "--", "sh", "-c", "echo up; read word; echo $word", stdin=-1)
    assert host.read_line(run.stdout) == b"up\n"
    host.wait_until(lambda: status(wks)["runs"]["warm"] and ready(wks), "the refill")
    wks(*command.split())
    assert len(wks.sandboxes()) == 1
    assert run.communicate(b"still-here\n", 60)[0] == b"still-here\n" and run.returncode == 0
    pool = status(wks)
    assert pool["ready"] == 0 and pool["repos"][0]["wanted"] == 0 and pool["runs"]["warm"] == 1
    assert pool["pid"] == (process.pid if command == "pool drain" else None)


def test_a_run_being_typed_refills_a_drained_pool(wks, repo):
    wks("run", "--", "true")
    wks("pool", "drain")
    with open(wks.home / "state/activity/log", "a") as log:
        log.write(f"t\twks-run\t{repo.path}\0")
    host.wait_until(lambda: ready(wks), "a sandbox for the run that is being typed")
    assert "typed" in status(wks)["repos"][0]["why"]


def test_a_stopped_daemon_holds_up_no_run(wks):
    wks("pool", "warm")
    pid = daemon(wks).pid
    wks.freeze(pid)
    try:
        asking = wks.start("pool")
        for expected in ("warm", "restored"):
            wks("run", "--", "true", timeout=60)
            assert start(wks) == expected
        assert len(wks("ls", "--json", timeout=30).json()) == 2
        assert b"does not answer" in asking.communicate(timeout=30)[1] and asking.returncode == 1
    finally:
        os.kill(pid, signal.SIGCONT)
    assert sum(status(wks)["runs"].values()) == 2


def test_a_killed_or_older_daemon_is_replaced(wks, tmp_path):
    wks("pool", "warm")
    killed = daemon(wks)
    os.kill(killed.pid, signal.SIGKILL)
    host.wait_until(lambda: not killed.alive() and not wks.sandboxes(), "its sandboxes to end")
    kept = wks("run", "--detach", "--", "sleep", "600").out.strip()
    older = daemon(wks)
    wks.binary = shutil.copy(wks.binary, tmp_path / "wks")
    assert daemon(wks).pid not in (killed.pid, older.pid)
    host.wait_until(lambda: not older.alive(), "the older daemon to leave")
    assert wks("exec", kept, "--", "echo", "alive").out == "alive\n"
    wks("stop", kept)


def test_no_credential_is_remembered(wks):
    given = {"https_proxy": "http://me:made-up-1@127.0.0.1:9", "SOME_TOKEN": "made-up-2"}
    wks("run", "--", "true", env=given)
    assert b"made-up" not in Path(f"/proc/{daemon(wks).pid}/environ").read_bytes()
    wks("daemon", "stop")
    remembered = (wks.home / "state/daemon/repos.json").read_text()
    assert "WKS_HOME=" in remembered and "made-up" not in remembered
