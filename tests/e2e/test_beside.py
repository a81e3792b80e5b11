"""The setting `repos`, and the copies that stand for bind mounts."""

import json
import os
import shutil
import socket

import pytest

pytestmark = pytest.mark.tiers("ns")


def mount(wks, repo, mounts) -> None:
    listed = [f"type=bind,source={source},target={target}" for target, source in mounts.items()]
    repo.commit({".devcontainer.json": json.dumps({"mounts": listed})})
    wks("trust", "--yes")


def test_a_repo_comes_with_its_history_and_is_current_at_each_run(wks, repo, make_repo):
    other = make_repo("library")
    other.commit({".gitignore": "ignored\n", "old": "old\n"}, "second")
    other.write("ignored", "no\n")
    other.write("README.md", "edited\n")
    wks.configure(repos=[str(other.path)], setup=["test -f ../library/old"])
    look = "cd ../library; git log --format=%H; git status --porcelain; ls; cat README.md; touch mine; git add mine"

    def expected(*rest: str) -> list[str]:
        return [*other.git("log", "--format=%H").split(), *other.status().split(), *rest]

    assert wks.sh(look).out.split() == expected("README.md", "old", "edited")
    templates = wks.templates()
    other.git("rm", "-q", "old")
    other.commit({"new": "new\n"})
    other.write("README.md", "again\n")
    other.write("untracked")
    assert wks.sh(f"touch made; {look}").out.split() == expected("README.md", "new", "untracked", "again")
    assert wks.templates() == templates
    wks("apply", "last")
    assert repo.status().split() == ["??", "made"]
    assert not (other / "mine").exists()


def test_repos_that_cannot_be_placed_are_errors(wks, repo, make_repo):
    wks.configure(repos=[str(make_repo("repo").path)])
    assert "two repos would be at /workspaces/repo" in wks("run", "true", status=125).err
    wks.configure(repos=["~/absent"])
    assert f"{wks.env['HOME']}/absent is not the top of a git repo" in wks("run", "true", status=125).err


@pytest.mark.tiers("ns", "emulated", "kvm")
@pytest.mark.slow_when_emulated
def test_mounts_become_copies_that_follow_the_host(wks, repo, tmp_path):
    data, single = tmp_path / "data", tmp_path / "single"
    (data / "sub").mkdir(parents=True)
    (data / "sub/a").write_text("a\n")
    (data / "link").symlink_to("/etc/hostname")
    single.write_text("one\n")
    single.chmod(0o600)
    repo.commit({"docs/page": "page\n"})
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "sock"))
    mount(
        wks,
        repo,
        {
            "/data": data,
            "/home/dev/.made/single": single,
            "/workspaces/repo/inner": data,
            "/docs": repo / "docs",
            "/sock": tmp_path / "sock",
            "/absent": tmp_path / "absent",
        },
    )
    ran = wks.sh(
        "cat /data/sub/a ~/.made/single inner/sub/a; readlink /data/link; stat -c %U:%a ~/.made/single;"
        "touch /data/sub/new ~/.made/new inner/new; echo more >>/docs/page; test ! -e /sock"
    )
    assert ran.out == "a\none\na\n/etc/hostname\ndev:600\n"
    assert ran.err.count("is left out") == 2
    assert wks("diff", "last").out.count("diff --git") == 1
    assert "+more" in wks("diff", "last").out
    assert not (data / "sub/new").exists()
    templates = wks.templates()
    shutil.rmtree(data / "sub")
    (data / "sub").write_text("file\n")
    (data / "link").unlink()
    single.write_text("two\n")
    assert wks.sh("ls /data; cat /data/sub ~/.made/single").out == "sub\nfile\ntwo\n"
    assert wks.templates() == templates


def test_a_mount_has_a_limit(wks, repo, tmp_path):
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(2 << 30)
    mount(wks, repo, {"/huge": tmp_path / "huge"})
    assert "passes the limit" in wks("run", "true", status=125).err


def test_a_warm_sandbox_catches_up(wks, repo, make_repo, tmp_path):
    other, single = make_repo("library"), tmp_path / "single"
    single.write_text("before\n")
    wks.configure(repos=[os.path.relpath(other.path, repo.path)])
    mount(wks, repo, {"/single": single})
    del wks.env["WKS_POOL"]
    try:
        wks("pool", "warm")
        other.write("README.md", "edited\n")
        single.write_text("after\n")
        assert wks.sh("cat ../library/README.md /single").out == "edited\nafter\n"
        assert wks("show", "--json").json()["start"] == "warm"
    finally:
        wks("daemon", "stop")


def test_a_copy_in_the_workspace_is_no_change_after_a_pause(wks, repo, tmp_path):
    (tmp_path / "single").write_text("one\n")
    mount(wks, repo, {"/workspaces/repo/single": tmp_path / "single"})
    wks("run", "--keep", "--name", "kept", "true")
    wks("pause", "kept")
    wks("resume", "kept")
    wks("exec", "kept", "--", "sh", "-c", "echo more >>single; echo new >made")
    wks("stop", "kept")
    wks("apply", "kept")
    assert repo.status().split() == ["??", "made"]


def test_a_symlink_in_the_repo_cannot_choose_the_further_repo(wks, repo, make_repo):
    repo.commit({".devcontainer.json": json.dumps({"customizations": {"wks": {"repos": ["library"]}}})})
    wks("trust", "--yes")
    (repo / "library").symlink_to(make_repo("private").path)
    assert "leaves the repo by a symlink" in wks("run", "true", status=125).err


def test_a_mount_is_not_led_elsewhere_after_trust_was_checked(wks, repo, tmp_path):
    for name in ("allowed", "private"):
        (tmp_path / name).write_text(name)
    mount(wks, repo, {"/data": tmp_path / "allowed"})
    # A version manager is asked after the check, and before anything is copied.
    for name in ("shims/tool", "bin/pyenv"):
        program = tmp_path / "pyenv" / name
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\nln -sf private {tmp_path}/allowed; echo /bin/true\n")
        program.chmod(0o755)
    env = {"PYENV_ROOT": str(tmp_path / "pyenv")}
    ran = wks("run", "--tool", tmp_path / "pyenv/shims/tool", "--", "cat", "/data", env=env, status=1)
    assert "a symlink has led it elsewhere" in ran.err
    assert "wks trust" in wks("run", "true", status=125).err
