"""wks run --staged and --rm, as git's hooks use them."""

import json
import signal
from pathlib import Path

import pytest
from support import Repo, host

pytestmark = pytest.mark.tiers("ns")
LINES = "".join(f"line {n}\n" for n in range(20))
# The tree of the index, whether the files equal it, and whether all its objects came.
TREE = "git write-tree; git diff --exit-code; git ls-files --others; git diff --cached >/dev/null"


@pytest.fixture(autouse=True)
def no_earlier_snapshots(wks):
    host.remove_tree(wks.home / "cache/kept")


@pytest.fixture(params=[pytest.param("cold", marks=pytest.mark.slow), "warm"])
def ready(request, wks):
    """Call it for a sandbox that has followed the repo so far."""
    if request.param == "cold":
        yield lambda: None
        return
    del wks.env["WKS_POOL"]
    yield lambda: wks("pool", "warm")
    wks("daemon", "stop")


def hook(wks, repo, script, flags="--rm --staged"):
    """The hook's output goes to the file that is returned."""
    log = repo / ".git/hook.log"
    repo.write(".git/check", script)
    line = f'exec wks run -q {flags} -- sh -ec "$(cat {repo / ".git/check"})" >{log} 2>&1'
    repo.write(".git/hooks/pre-commit", f"#!/bin/sh\n{line}\n", 0o755)
    repo.env = wks.env
    return log


def assert_no_trace(wks, repo):
    assert wks("ls", "--all", "--json").json() == []
    assert "refs/wks" not in repo.git("for-each-ref")
    assert not [*wks.home.glob("state/runs/*"), *wks.home.glob("cache/kept/*")]


def test_holds_the_index_and_nothing_else(wks, repo, ready):
    names = ("part", "deleted", "missing", "uncached", "mode", "to-folder", "folder/a", "hidden")
    repo.commit({name: LINES for name in names} | {".gitignore": "*.local\n"})
    repo.write("untracked/file")
    repo.git("init", "-q", "nested")
    repo.write("nested/file")
    ready()
    repo.write("part", "staged\n")
    repo.git("rm", "-qr", "deleted", "to-folder", "folder")
    repo.git("rm", "-q", "--cached", "uncached")
    repo.write("to-folder/b")
    repo.write("folder", "now a file\n")
    (repo / "link").symlink_to("part")
    repo.git("add", "part", "link", "to-folder", "folder")
    repo.git("update-index", "--chmod=+x", "mode")
    repo.git("update-index", "--assume-unchanged", "hidden")
    repo.git("add", "-N", repo.write("intended", "later\n"))
    tree = repo.git("write-tree")
    for name in ("part", "hidden", "wanted.local", "other.local"):
        repo.write(name, "unstaged\n")
    for name in ("missing", "link", "folder"):
        (repo / name).unlink()
    repo.write("folder/unstaged")
    index = (repo / ".git/index").read_bytes()

    script = f"{TREE}; cat link; wc -l <hidden; test -x mode; ls"
    out = wks.sh(script, "--staged", "--include", "wanted.local").out.split()
    listed = "folder hidden link missing mode part README.md to-folder wanted.local".split()
    assert out[:4] == [tree, "wanted.local", "staged", "20"]
    assert sorted(out[4:]) == sorted(listed)
    assert (repo / ".git/index").read_bytes() == index
    shown = wks("show", "--json").json()
    assert (shown["start"] == "warm") == ("WKS_POOL" not in wks.env)
    assert "refs/wks" not in repo.git("for-each-ref")


def test_a_hook_sees_each_kind_of_commit(wks, repo, ready):
    repo.init()
    log = hook(wks, repo, TREE)
    for round, arguments in enumerate(([], [], ["-a"], ["b"], ["--amend", "-i", "b"])):
        ready()
        repo.git("add", repo.write("a", f"staged {round}\n"), repo.write("b", f"staged {round}\n"))
        for name in ("a", "b", "untracked"):
            repo.write(name, f"working {round}\n")
        repo.git("commit", "-qm", "next", *arguments)
        assert log.read_text().split() == [repo.git("rev-parse", "HEAD^{tree}")]
    assert_no_trace(wks, repo)


def test_a_warm_sandbox_needs_no_git_for_what_was_just_added(wks, repo, tmp_path):
    """So it scans nothing, however large the repo is."""
    del wks.env["WKS_POOL"]
    calls = tmp_path / "calls"
    spy = Repo(tmp_path / "bin", wks.env).write("git", f'#!/bin/sh\necho $PPID >>{calls}\nexec /usr/bin/git "$@"\n', 0o755)
    wks.env["PATH"] = f"{spy.parent}:{wks.env['PATH']}"
    wks.configure(pool={"size": 1})
    wks("pool", "warm")

    def calls_git(round):
        wks("pool", "warm")
        (waiting,) = wks.home.glob("state/pool/*/*")
        calls.write_text("")
        repo.git("add", repo.write("README.md", f"round {round}\n"))
        assert wks.sh("git show :README.md", "--staged", "--rm").out == f"round {round}\n"
        return waiting.name in calls.read_text().split()

    # On a busy machine it may catch up between the two commands.
    assert not all(map(calls_git, range(10)))
    wks("daemon", "stop")


def test_a_hooks_variables_stay_with_the_hook(wks, repo, tmp_path):
    del wks.env["WKS_POOL"]
    repo.git("worktree", "add", "-q", tmp_path / "linked")
    linked = Repo(tmp_path / "linked", wks.env)
    log = hook(wks, repo, TREE, "--keep --staged")
    linked.write("README.md", "changed\n")
    linked.git("-c", "a.b=c", "commit", "-qam", "next")
    assert log.read_text().split() == [linked.git("rev-parse", "HEAD^{tree}")]
    ours = [p for p in host.processes() if p.argv[:2] in (("wks", "supervise"), ("wks", "serve"))]
    seen = [text for text in map(environment, ours) if str(wks.home) in text]
    assert seen
    for name in ("GIT_INDEX_FILE", "GIT_DIR", "GIT_CONFIG_PARAMETERS", "GIT_AUTHOR_DATE"):
        assert not any(f"{name}=" in text for text in seen)
    assert "what was staged" in wks("sync", cwd=linked, status=1).err
    wks("stop", cwd=linked)
    wks("daemon", "stop")


def environment(process):
    try:
        return Path(f"/proc/{process.pid}/environ").read_text()
    except OSError:
        return ""


@pytest.mark.parametrize("form", ["split", "sparse", "version 4"])
def test_reads_every_form_of_index(wks, repo, form):
    repo.commit({"in/a": "one\n", "out/b": "two\n"})
    repo.git(
        *{
            "split": ("update-index", "--split-index"),
            "sparse": ("sparse-checkout", "set", "--sparse-index", "in"),
            "version 4": ("update-index", "--index-version=4"),
        }[form]
    )
    repo.git("add", repo.write("in/a", "staged\n"))
    repo.write("in/a", "unstaged\n")
    out = wks.sh(f"{TREE}; cat */?", "--staged").out.split()
    assert out == [repo.git("write-tree"), "staged"] + ["two"] * (form != "sparse")


def test_a_submodule_is_clean_at_its_staged_commit(wks, repo, make_repo):
    repo.git("submodule", "-q", "add", make_repo("lib"), "lib")
    lib = Repo(repo / "lib", repo.env)
    staged = lib.commit({"README.md": "staged\n"})
    repo.git("add", "lib")
    lib.git("reset", "-q", "--hard", "HEAD~")
    lib.commit({"later": ""})
    lib.write("untracked")
    out = wks.sh(f"{TREE}; cd lib; git rev-parse HEAD; git status --porcelain; cat *", "--staged").out
    assert out.split() == [repo.git("write-tree"), staged, "staged"]


def test_filters_and_line_ends_are_as_in_a_checkout(wks, repo):
    repo.git("lfs", "install", "--local", "--skip-repo")
    repo.commit({".gitattributes": "*.bin filter=lfs -text\n*.bat eol=crlf\n"})
    repo.git("add", repo.write("a.bin", "large\n"), repo.write("a.bat", "one\r\n"))
    repo.write("a.bin", "unstaged\n")
    repo.write("a.bat", "unstaged\r\n")
    out = wks.sh("git status --porcelain; cat a.bin a.bat", "--staged").out
    assert out == "A  a.bat\nA  a.bin\nlarge\none\r\n"


def test_a_merge_is_refused_until_it_is_resolved(wks, repo):
    repo.git("checkout", "-qb", "other")
    other = repo.commit({"README.md": "theirs\n"})
    repo.git("checkout", "-q", "main")
    repo.commit({"README.md": "ours\n"})
    repo.git("merge", "other", check=False)
    assert "README.md has a conflict" in wks.sh("true", "--staged", "--rm", status=125).err
    repo.git("add", repo.write("README.md", "both\n"))
    out = wks.sh(f"{TREE}; git rev-parse MERGE_HEAD", "--staged", "--rm").out
    assert out.split() == [repo.git("write-tree"), other]
    assert_no_trace(wks, repo)


def test_set_up_reads_the_staged_lockfile(wks, repo, ready):
    settings = json.dumps({"customizations": {"wks": {"setup": ["cp yarn.lock ~/installed"]}}})
    repo.commit({".devcontainer.json": settings, "yarn.lock": "old\n"})
    repo.git("add", repo.write("yarn.lock", "staged\n"))
    repo.write("yarn.lock", "working\n")
    ready()
    script = "cat ~/installed yarn.lock"
    assert wks.sh(script, "--staged").out == "staged\nstaged\n"
    assert wks.sh(script).out == "working\nworking\n"
    templates = wks.templates()
    repo.git("add", "yarn.lock")
    assert wks.sh(script, "--staged").out == "working\nworking\n"
    assert wks.templates() == templates
    repo.write(".devcontainer.json", settings + "\n")
    assert ".devcontainer.json has edits that are not staged" in wks.sh("true", "--staged", status=125).err


def test_fixes_merge_with_unstaged_edits(wks, repo):
    repo.git("add", repo.write("a", "ugly\n" + LINES))
    repo.write("a", "ugly\n" + LINES + "unstaged\n")
    index = (repo / ".git/index").read_bytes()
    result = wks.sh("sed -i s/ugly/neat/ a; exit 3", "--staged", "--rm", "--apply", status=3)
    assert "run " not in result.err
    assert repo.read("a") == "neat\n" + LINES + "unstaged\n"
    assert (repo / ".git/index").read_bytes() == index
    assert_no_trace(wks, repo)

    result = wks.sh("sed -i s/ugly/other/ a", "--staged", "--rm", "--apply", status=125)
    assert "is kept in spite of --rm" in result.err
    assert "+other" in wks("diff").out
    assert repo.read("a").startswith("neat\n")


def test_rm_leaves_nothing_however_it_ends(wks, repo):
    wks.sh("true", "--rm")
    assert wks.sh("echo new >a; git add a; git commit -qm a; exit 2", "--rm", "-q", status=2).err == ""
    wks("run", "--rm", "--", "no-such", status=127)
    wks.sh("touch a; sleep 60", "--rm", "--timeout", "100ms", status=124)
    assert_no_trace(wks, repo)
    for flags in ([], ["--apply"]):
        run = wks.start("run", "--rm", *flags, "--", "sh", "-c", "touch a; echo up; exec sleep 60")
        assert run.stdout.readline() == b"up\n"
        run.send_signal(signal.SIGINT)
        run.communicate()
        assert run.returncode == 130
        assert (repo / "a").exists() == bool(flags)
        assert_no_trace(wks, repo)


def test_parallel_batches_apply_under_gits_lock(wks, repo):
    names = [f"file{n}" for n in range(6)]
    repo.commit(dict.fromkeys(names, "ugly\n"))
    repo.git("pack-refs", "--all")
    repo.write(".git/index.lock", (repo / ".git/index").read_bytes())
    env = {"GIT_INDEX_FILE": str(repo / ".git/index.lock")}
    command = ("run", "-q", "--rm", "--apply", "--", "sed", "-i", "s/ugly/neat/")
    runs = [wks.start(*command, name, env=env) for name in names]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * len(names)
    assert {repo.read(name) for name in names} == {"neat\n"}
    assert_no_trace(wks, repo)


def test_what_does_not_go_with_them_is_refused(wks, repo, make_repo):
    assert "--keep" in wks.sh("true", "--rm", "--keep", status=125).err
    for index, why in (("gone", "not there"), (make_repo() / ".git/index", "another working tree")):
        assert why in wks.sh("true", "--staged", env={"GIT_INDEX_FILE": str(index)}, status=125).err
    wks.sh("true", "--staged")
    assert "cannot be rerun" in wks("replay", "--rerun", status=1).err
    assert "unknown option '--staged'" in wks("continue", "--staged", status=125).err


@pytest.mark.slow
def test_a_staged_run_can_be_forked_and_continued(wks, repo):
    repo.git("add", repo.write("a", "staged\n"))
    repo.write("a", "unstaged\n")
    repo.write("untracked")
    wks.sh("echo made >b", "--staged", "--keep", "--name", "kept")
    wks("fork", "kept", "--name", "copy")
    assert wks("exec", "copy", "--", "sh", "-c", "cat a b; ls").out.split() == "staged made README.md a b".split()
    for name in ("copy", "kept"):
        wks("stop", name)
        assert wks("diff", name).out.count("diff --git") == wks("diff", name).out.count("+made") == 1
    wks.sh("echo made >b", "--staged")
    assert wks("continue", "--", "sh", "-c", "cat a b; ls").out.split() == "staged made README.md a b".split()


@pytest.mark.tiers("emulated", "kvm")
@pytest.mark.slow_when_emulated
def test_in_a_machine(wks, repo):
    repo.git("add", repo.write("a", "staged\n"))
    repo.write("a", "unstaged\n")
    assert wks.sh(f"{TREE}; cat a", "--staged", "--rm").out.split() == [repo.git("write-tree"), "staged"]
    assert_no_trace(wks, repo)
