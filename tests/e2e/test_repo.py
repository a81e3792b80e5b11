"""The sandbox holds the repo as it is now, and its changes are saved at refs/wks/<run>."""

import hashlib
import os
import shutil
import subprocess

import pytest

from support import host
from support.registry import debian_layer

pytestmark = pytest.mark.slow_when_emulated

VIEW = "git status --porcelain=v2 --branch; git ls-files -sv; git submodule status --recursive; "
VIEW += "git log --format='%H %D' 2>/dev/null || :"


def on_host(repo, script):
    done = subprocess.run(["sh", "-ec", script], cwd=repo, env=repo.env, capture_output=True, check=True)
    return os.fsdecode(done.stdout)


def results(repo):
    return repo.git("for-each-ref", "--format=%(refname)", "refs/wks").split()


def changes(repo):
    (ref,) = results(repo)
    return repo.git("diff", "--no-renames", "--name-status", f"{ref}^", ref).replace("\t", " ").splitlines()


def run_alike(wks, repo, look=":", then=":"):
    """Checks that git and `look` print the same in the sandbox as here, and goes on to run `then`."""
    want = on_host(repo, f"{VIEW}; {look}")
    assert wks.sh(f"{VIEW}; {look}; ({then}) >&2").out == want


@pytest.mark.essential
def test_every_kind_of_file_arrives_as_git_sees_it(wks, repo):
    repo.commit({".gitattributes": "*.txt eol=crlf\n", "w.txt": "one\r\n", "gone": "x", "edited": "1\n"})
    repo.git("checkout", "-qb", "work")
    repo.write("edited", "2\n")
    repo.git("add", "edited")
    repo.write("edited", "3\n")
    (repo / "gone").unlink()
    (repo / "link").symlink_to("edited")
    repo.write("tool", "#!/bin/sh\necho ran\n", mode=0o755)
    for name in ("with space", "new\nline", b"\xff\xfe"):
        repo.write(name, "odd\n")
    run_alike(wks, repo, "./tool; readlink link; cat link w.txt new*; git show :edited")
    assert results(repo) == []


def test_ignored_files_and_credentials_stay_out(wks, repo):
    repo.commit({".gitignore": ".env\n*.key\n"})
    for name in (".env", "a.key", "dump.csv", "notes"):
        repo.write(name, "x\n")
    repo.git("remote", "add", "origin", "https://me:made-up@example.test/r.git")
    wks.configure(exclude=["*.csv"])
    done = wks.sh("LC_ALL=C ls -A; git remote get-url origin; date | tee a.key b.key >new", "--include", "a.key")
    assert done.out.split() == ".git .gitignore README.md a.key notes https://example.test/r.git".split()
    assert changes(repo) == ["A new"]


@pytest.mark.essential
def test_changes_and_commits_are_saved_when_the_command_fails(wks, repo):
    head = repo.commit({"dir/a": "a\n", "dir/b": "b\n", "old/c": "c\n"})
    repo.write("README.md", "mine\n")
    before = repo.files(), repo.status()
    script = "rm -r dir; mkdir dir; echo a >dir/a; mv old moved; git add moved; git commit -qm inside; git gc -q"
    wks.sh(f"{script}; echo run >>README.md; exit 3", status=3)
    (ref,) = results(repo)
    assert changes(repo) == ["M README.md", "D dir/b", "A moved/c", "D old/c"]
    assert repo.git("show", f"{ref}^:README.md") == "mine"
    assert repo.git("log", "-1", "--format=%s %P", f"{ref}^2") == f"inside {head}"
    assert (repo.files(), repo.status()) == before
    repo.git("fsck", "--strict")


def test_no_commit_yet(wks, repo):
    repo.init().write("a", "a\n")
    run_alike(wks, repo, then="git add a; git commit -qm root")
    assert repo.git("log", "--format=%s", f"{results(repo)[0]}^2") == "root"


def test_linked_worktree_from_a_subfolder(wks, repo, make_repo):
    main = make_repo("main")
    main.commit({"deep/a": "a\n"})
    host.remove_tree(repo.path)
    main.git("worktree", "add", "-qb", "side", repo)
    for link in (None, os.path.relpath(main / ".git/worktrees/repo", repo)):
        if link:
            repo.write(".git", f"gitdir: {link}\n")
        done = wks.sh("git branch --show-current; pwd; git status -s", cwd=repo / "deep")
        assert done.out == "side\n/workspaces/repo/deep\n"


def test_submodules(wks, repo, make_repo):
    inner, outer = make_repo("inner"), make_repo("outer")
    outer.git("submodule", "add", inner, "deep")
    outer.commit()
    repo.git("submodule", "add", outer, "sub")
    repo.git("submodule", "add", inner, "idle")
    repo.commit()
    repo.git("submodule", "update", "--init", "--recursive")
    repo.git("submodule", "deinit", "idle")
    repo.write("sub/README.md", "edited\n")
    run_alike(wks, repo, "cat sub/README.md", then="echo run >sub/deep/README.md")
    wks("apply")
    assert (repo.read("sub/README.md"), repo.read("sub/deep/README.md")) == ("edited\n", "run\n")


def test_shallow_and_detached(wks, repo, make_repo):
    origin = make_repo("origin")
    origin.commit({"a": "a\n"})
    host.remove_tree(repo.path)
    origin.git("clone", "--depth=1", f"file://{origin.path}", repo)
    repo.git("checkout", "--detach")
    run_alike(wks, repo, "git rev-parse --is-shallow-repository")


def test_merge_in_progress(wks, repo):
    repo.git("checkout", "-qb", "side")
    side = repo.commit({"README.md": "side\n"})
    repo.git("checkout", "-q", "main")
    repo.commit({"README.md": "main\n"})
    repo.git("merge", "side", check=False)
    run_alike(wks, repo, "cat README.md", then="echo both >README.md; git commit -qam merged")
    assert repo.git("rev-parse", f"{results(repo)[0]}^2^2") == side


def test_lfs_file_is_whole_and_unchanged(wks, repo):
    content = bytes(range(256)) * 99
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.commit({"x.bin": content})
    done = wks.sh("sha256sum <x.bin; git status -s; touch -d 2020-01-01 x.bin; git status -s")
    assert done.out == f"{hashlib.sha256(content).hexdigest()}  -\n"
    assert results(repo) == []


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_sparse_cone(wks, repo, index):
    repo.commit({"near/a": "a\n", "far/b": "b\n"})
    repo.git("sparse-checkout", "set", "--cone", index, "near")
    run_alike(wks, repo, "test ! -e far", then="echo 2 >near/a")
    assert changes(repo) == ["M near/a"]


@pytest.mark.parametrize("setting", ["core.splitIndex", "feature.manyFiles"])
def test_other_index_formats(wks, repo, setting):
    repo.git("config", setting, "true")
    (repo / ".git/index").unlink()
    repo.write("README.md", "staged\n")
    repo.git("add", "README.md")
    run_alike(wks, repo, "cat README.md")
    assert repo.status() == "M  README.md"


def test_sha256(wks, repo):
    head = repo.init("--object-format=sha256").commit({"a": "a\n"})
    assert wks.sh("git rev-parse HEAD; echo 2 >a").out == f"{head}\n"
    assert len(head) == 64 and changes(repo) == ["M a"]
    assert wks("show", "--json").json()["head"] == head and head in wks("trace", "--json").out


@pytest.fixture
def newer_git(wks, repo, tmp_path):
    """wks and `repo` use the git of the default image, which knows formats that Debian 12's does not."""
    top = tmp_path / "newer-git"
    libraries = top / "usr/lib/x86_64-linux-gnu"
    names = [f"*/x86_64-linux-gnu/{name}.so*" for name in ("ld-linux-x86-64", "libc", "libz", "libpcre2-8")]
    names += [f"*/git-core/git-{name}" for name in ("submodule", "sh-setup", "sh-i18n")]
    programs = top / "usr/lib/git-core"
    top.mkdir()
    subprocess.run(["tar", "-xf", debian_layer(), "-C", top, "--wildcards", "*usr/bin/git", *names], check=True)
    start = f"{libraries}/ld-linux-x86-64.so.2 --library-path {libraries} {top}/usr/bin/git"
    (programs / "git").write_text(f'#!/bin/sh\nGIT_EXEC_PATH={programs} exec {start} "$@"\n')
    (programs / "git").chmod(0o755)
    for env in (wks.env, repo.env):
        env["PATH"] = f"{programs}:{env['PATH']}"


def test_reftable(wks, repo, newer_git):
    repo.init("--ref-format=reftable").commit({"a": "a\n"})
    repo.git("tag", "first")
    run_alike(wks, repo, "ls", then="echo 2 >a; git commit -qam inside; echo b >b")
    assert changes(repo) == ["M a", "A b"]
    wks("apply")
    assert repo.read("a") == "2\n"

    # With the machine's own git, whatever its age.
    knows = subprocess.run([shutil.which("git"), "-C", repo, "status"], capture_output=True).returncode == 0
    done = wks("run", "--", "ls", env={"PATH": host.SYSTEM_PATH}, status=0 if knows else 125)
    assert done.out == "a\nb\n" if knows else "reftable" in done.err and "git init" not in done.err


def test_outside_a_repo(cli):
    assert "git init" in cli("run", "--", "true", status=125).err


@pytest.mark.slow
def test_500_mb_file_goes_in_and_comes_back(wks, repo):
    block, digest = os.urandom(1 << 20), hashlib.sha256()
    with open(repo / "large", "wb") as file:
        for _ in range(500):
            file.write(block)
            digest.update(block)
    assert wks.sh("sha256sum <large; echo end >>large", timeout=900).out == f"{digest.hexdigest()}  -\n"
    assert repo.git("cat-file", "-s", f"{results(repo)[0]}:large") == str((500 << 20) + 4)


def test_a_file_that_becomes_ignored_leaves_the_template(fresh_wks, repo):
    repo.write(".env", "made-up-password\n")
    repo.git("add", ".env")
    fresh_wks.sh("true")
    repo.git("rm", "-q", "--cached", ".env")
    repo.write(".gitignore", ".env\n")
    dig = "sudo grep -rs made-up /run/wks/disk/ws; git cat-file --batch-all-objects --batch | grep -a made-up"
    assert fresh_wks("run", "--", "sh", "-c", dig, status=1).out == ""


def test_flags_take_paths_from_a_folder_with_glob_characters(wks, repo):
    repo.write(".gitignore", "*.loc\n")
    repo.write("app/[id]/a.loc", "local\n")
    assert wks.sh("cat a.loc", "--include", "a.loc", cwd=repo.path / "app/[id]").out == "local\n"
