"""Nothing is lost, and nothing is left, when a part of wks is killed or a disk fills up. See support/faults.py."""

import contextlib
import os
import re
import signal
import time

import pytest

from support import Repo, Wks, host
from support.faults import WORK, Scene, fill, finish, kill, with_small_disk
from support.servers import serving
from support.wks import image_cache

NS, VM = pytest.mark.tiers("ns"), pytest.mark.tiers(*host.VM_TIERS)
EARLY, LATE = ("pull", "build", "restore"), ("run", "collect", "publish")
APPLYING = ("plan", "swap", "record", "branch")
FULL = re.compile(r"No space left|is full")
QUICK = {("supervisor", "pull"), ("supervisor", "publish"), ("client", "run"), ("client", "swap"), ("repo", "publish")}


def cases(victims, stages, *marks):
    pairs = [(victim, stage) for victim in victims for stage in stages]
    quick = [pytest.mark.slow_when_emulated]
    return [pytest.param(*pair, marks=[*marks, *(quick if pair in QUICK else [pytest.mark.slow])]) for pair in pairs]


@contextlib.contextmanager
def staged(wks, repo, registry, folder, request):
    if (wks.home / "cache/images").is_symlink():
        images = wks.own_images(borrow=wks.tier != "ns")
        (images / "oci").unlink(missing_ok=True)
    scene = Scene(wks, repo, registry, folder, request.node.name)
    with serving(scene.front):
        try:
            yield scene
        finally:
            scene.gate.open()


@pytest.fixture(scope="module")
def home(tier, shared_dir):
    """One for all tests, since a template costs a boot."""
    yield shared_dir / f"faults-{tier}"
    host.remove_tree(shared_dir / f"faults-{tier}")


@pytest.fixture
def scene(make_wks, home, repo, tier, registry, tmp_path, request):
    if tier != "ns" and not any(image_cache().glob("kernel/*/")):
        request.getfixturevalue("image")
    wks = make_wks(home, repo, tier)
    wks.forget()
    with staged(wks, repo, registry, tmp_path, request) as scene:
        yield scene


@pytest.mark.parametrize(
    "victim, stage",
    cases(["client", "supervisor"], EARLY + LATE)
    + cases(["sandbox"], ("build", "restore", *LATE))
    + cases(["vm-init"], ("build", "restore", "run"), VM),
)
def test_a_part_of_a_run_is_killed(scene, victim, stage):
    """The sandbox is QEMU, or on ns the guest's init."""
    scene.stand_by()
    before = scene.repo.files()
    scene.reach(stage, exactly=victim == "vm-init")
    if victim == "client":
        scene.client.kill()
    elif victim == "vm-init":
        # A kernel lets nothing kill its init, and panics if that dies. So this is what its death looks like.
        assert scene.wks.tier in host.VM_TIERS
        scene.gate.order = b"echo c >/proc/sysrq-trigger"
    else:
        wanted = (lambda p: p.is_sandbox) if victim == "sandbox" else (lambda p: p.is_supervisor)
        kill(host.wait_until(lambda: scene.find(wanted, scene.client.pid), f"the {victim}"))
    if stage != "run" or victim != "client":
        scene.gate.open()
    ended = finish(scene.client)
    scene.gate.open()
    # wks replaces a sandbox that dies early, and has no more need of one whose files it has fetched.
    may_go_on = victim in ("sandbox", "vm-init") and stage != "run"
    if victim == "client":
        assert ended.returncode == -signal.SIGKILL
    elif not (may_go_on and ended.returncode == 0):
        assert ended.returncode == 125 and "wks: " in ended.err, ended
    scene.check_recovery()
    assert scene.repo.files().keys() == before.keys() and scene.repo.status() == ""
    if stage in LATE:
        if victim == "supervisor" or (victim != "client" and stage == "run"):
            assert scene.victim()["state"] == "interrupted"
        scene.check_work_is_kept()


@pytest.mark.parametrize("victim, stage", cases(["daemon"], EARLY + LATE))
def test_all_runs_outlive_the_daemon(scene, victim, stage):
    del scene.wks.env["WKS_POOL"]
    scene.wks("pool", "warm")
    scene.stand_by()
    scene.wks("pool", "drain" if stage in EARLY else "warm")
    scene.reach(stage)
    kill(scene.daemon())
    scene.gate.open()
    assert finish(scene.client).returncode == 0
    scene.check_recovery()
    scene.check_work_is_kept()


@pytest.mark.parametrize("victim, stage", cases(["daemon", "worker"], (*EARLY, "ready")))
def test_a_part_of_the_pool_is_killed(scene, victim, stage):
    scene.stand_by()
    spared = {process.pid for process in host.processes()}
    del scene.wks.env["WKS_POOL"]
    scene.prepare(stage)
    scene.client = scene.wks.start("pool", "warm")
    scene.await_(scene.gate.reached, "the gate to be reached")
    if stage == "ready":
        scene.gate.open()
        assert finish(scene.client).returncode == 0
    kill(scene.daemon() if victim == "daemon" else scene.find(lambda p: p.is_supervisor and p.pid not in spared))
    scene.gate.open()
    assert scene.client.wait(240) in (0, 1)
    scene.check_recovery()


def check_all_or_none(scene, stage, before, after):
    assert scene.repo.files() in (before, after)
    scene.check_recovery()
    scene.wks("apply", "victim", *(["--branch", "taken"] if stage == "branch" else []))
    if stage == "branch":
        scene.repo.git("checkout", "-q", "taken")
    assert scene.repo.files() == after


@NS
@pytest.mark.parametrize("victim, stage", cases(["client", "all"], APPLYING))
def test_an_apply_that_is_killed_finishes_or_undoes_itself(scene, victim, stage):
    """If all of its processes die, as at a logout, that is for the next run to do, before it reads the files."""
    scene.stand_by()
    before = scene.repo.files()
    after = scene.reach_apply(stage, files=500 if stage == "swap" else 0)
    os.kill(scene.client.pid, signal.SIGSTOP)
    for process in host.processes(scene.client.pid) if victim == "all" else ():
        with contextlib.suppress(ProcessLookupError):
            kill(process)
    scene.client.kill()
    scene.gate.open()
    assert finish(scene.client).returncode == -signal.SIGKILL
    if victim == "all":
        assert int(scene.wks.sh("find . -type f ! -path './.git/*' | wc -l").out) in (len(before), len(after))
    else:
        host.wait_until(lambda: not (scene.repo / ".git/wks-apply").exists(), "it to put things right")
    check_all_or_none(scene, stage, before, after)


@NS
@pytest.mark.parametrize(
    "disk, stage", cases(["home"], EARLY + LATE + APPLYING) + cases(["repo"], LATE + ("plan", "record", "branch"))
)
def test_a_disk_fills_up(disk, stage, tier, env, registry, tmp_path, request):
    small = tmp_path / "small"
    assert registry.busybox

    def body():
        repo = Repo((small if disk == "repo" else tmp_path) / "repo", env).seed()
        wks = Wks((small if disk == "home" else tmp_path) / "home", repo, env, tier)
        with staged(wks, repo, registry, tmp_path, request) as scene:
            scene.stand_by()
            before = repo.files()
            after = scene.reach_apply(stage) if stage in APPLYING else scene.reach(stage, exactly=True)
            filler = fill(small, scene.random.choice((0, 0, 4096, 8192)))
            scene.gate.open()
            ended = finish(scene.client)
            print(ended)
            assert ended.returncode == 0 or (ended.returncode in (1, 125) and FULL.search(ended.err)), ended
            assert "bystander" in wks("ls").out
            wks("gc")
            filler.unlink()
            if stage in APPLYING:
                return check_all_or_none(scene, stage, before, after)
            scene.check_recovery()
            if stage in LATE:
                scene.check_work_is_kept()

    with_small_disk(small, 64, body)


@NS
@pytest.mark.slow
@pytest.mark.parametrize("command", [("rm", "--force", "victim"), ("gc", "--all")], ids=["rm", "gc"])
def test_a_removal_that_is_killed_needs_no_reset(scene, command):
    scene.stand_by()
    for _ in range(6):
        if not scene.victim():
            scene.wks.sh(WORK, "--name", "victim", "--keep")
        removal = scene.wks.start(*command)
        time.sleep(scene.random.random() ** 2 / 5)
        removal.kill()
        finish(removal)
        scene.wks("run", "--", "true")
    if scene.victim():
        scene.wks("rm", "--force", "victim")
    scene.check_recovery()
    assert scene.repo.git("for-each-ref", "refs/wks").count("\n") == 0


@NS
@pytest.mark.slow
def test_twelve_runs_at_once_from_empty_state_with_a_pool(make_wks, repo, tier, registry, tmp_path, request):
    wks = make_wks(tmp_path / "empty", repo, tier)
    with staged(wks, repo, registry, tmp_path, request) as scene:
        del wks.env["WKS_POOL"]
        wks.configure(routes={"gate.test:80": scene.front.host}, pool={"size": 2})
        runs = [wks.start("run", "--name", f"n{n}", "--", "sh", "-c", f"touch file{n}; ls") for n in range(12)]
        for n, run in enumerate(map(finish, runs)):
            assert (run.returncode, run.out) == (0, f"README.md\nfile{n}\n"), run
            events = wks("trace", f"n{n}", "--json").json_lines()
            assert (events[0]["event"], events[-1]["event"]) == ("start", "end")
            assert f"file{n}" in wks("trace", f"n{n}", "--kind", "output").out
        wks("daemon", "stop")
        scene.check_nothing_left()
