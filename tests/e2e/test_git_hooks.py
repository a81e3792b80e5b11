"""wks hook git: a plain pre-commit hook, with real git."""

import json
import os
import shutil

import pytest
from support.commits import PATH_WITHOUT_WKS, assert_no_clutter, user_runs

pytestmark = pytest.mark.tiers("ns")
NO_MARKER = ("sh", "-c", 'echo "checked in $PWD"; ! grep -n MARKER README.md')
HOOK = ".git/hooks/pre-commit"


def install(wks, *command, flags=(), **options):
    return wks("hook", "git", "install", *flags, "--", *command, **options)


def commit(wks, *args, **options):
    return user_runs(wks, "git", "commit", "-q", "--allow-empty", "-m", "change", *args, **options)


def contents(folder):
    return {
        path: (path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.read_bytes())
        for path in folder.rglob("*")
        if not path.is_dir()
    }


def test_the_check_decides_on_what_is_about_to_be_committed(wks, repo):
    install(wks, *NO_MARKER)
    repo.write("README.md", "MARKER\n")
    assert commit(wks) == "checked in /workspaces/repo\n"
    assert "1:MARKER" in commit(wks, "-a", ok=False)
    assert "1:MARKER" in commit(wks, "README.md", ok=False)
    repo.git("add", "README.md")
    repo.write("README.md", "clean\n")
    assert "1:MARKER" in commit(wks, ok=False)
    commit(wks, "-a")
    assert_no_clutter(wks, repo)


def test_fixes_reach_the_working_tree(wks, repo):
    install(wks, "sh", "-c", "sed -i s/ugly/neat/ README.md; git diff --quiet")
    repo.write("README.md", "ugly\n")
    commit(wks, "-a", ok=False)
    assert repo.read("README.md") == "neat\n" and repo.status() == " M README.md"
    commit(wks, "-a")
    assert_no_clutter(wks, repo)


def test_words_arrive_as_given_and_a_second_install_replaces(wks, repo):
    before = contents(repo / ".git/hooks")
    words = ["it's", "$(touch x)", "", "a\\", "*", "--", "\udcff", "\n# End of wks's check.\n"]
    install(wks, "echo", *words)
    install(wks, "printf", "<%s>", *words)
    assert commit(wks, PATH=PATH_WITHOUT_WKS) == "".join(f"<{word}>" for word in words)
    user_runs(wks, "shellcheck", "--severity=error", HOOK, LC_ALL="C")
    wks("hook", "git", "uninstall")
    assert contents(repo / ".git/hooks") == before
    assert "holds no check" in wks("hook", "git", "uninstall").err


SAYS_ITS_NAME = 'echo "$(basename "$0") $(cat "$(dirname "$0")/neighbour")"; test ! -e refuse'
EARLIER = {
    "shell": f"#!/usr/bin/env bash\nset -eu\n{SAYS_ITS_NAME}",
    "symlink": f"#!/bin/sh\n{SAYS_ITS_NAME}\n",
    "python": "#!/usr/bin/python3\nimport sys, pathlib\nme = pathlib.Path(sys.argv[0])\n"
    "print(me.name, (me.parent / 'neighbour').read_text())\nsys.exit(pathlib.Path('refuse').exists())\n",
}


@pytest.mark.parametrize("kind", EARLIER)
def test_an_earlier_hook_still_runs_and_is_restored(wks, repo, kind):
    repo.write(".git/hooks/neighbour", "and friend")
    repo.write(".git/hooks/all" if kind == "symlink" else HOOK, EARLIER[kind], 0o750)
    if kind == "symlink":
        (repo / HOOK).symlink_to("all")
    before = contents(repo / ".git/hooks")
    install(wks, "false")
    install(wks, "echo", "checked")
    assert commit(wks) == "checked\npre-commit and friend\n"
    repo.write("refuse")
    commit(wks, ok=False)
    wks("hook", "git", "uninstall")
    assert contents(repo / ".git/hooks") == before and not list(repo.path.glob(".git/hooks.*"))


def test_a_hook_that_was_switched_off_stays_so(wks, repo):
    repo.write(HOOK, "#!/bin/sh\nexit 1\n", 0o644)
    before = contents(repo / ".git/hooks")
    install(wks, "true")
    commit(wks)
    wks("hook", "git", "uninstall")
    assert contents(repo / ".git/hooks") == before


def test_a_team_folder_and_a_member_without_wks(wks, repo):
    repo.git("config", "core.hooksPath", "team hooks")
    repo.write("sub/file")
    assert "commit it" in install(wks, *NO_MARKER, cwd=repo / "sub").err
    assert wks.binary not in repo.read("team hooks/pre-commit")
    repo.git("add", "-A")
    assert commit(wks, PATH=PATH_WITHOUT_WKS) == "checked in /workspaces/repo\n"
    assert wks.sh('"team hooks/pre-commit"').out == "checked in /workspaces/repo\n"
    repo.git("config", "--unset", "wks.program")
    refusal = commit(wks, ok=False, PATH=PATH_WITHOUT_WKS)
    assert "wks is not installed" in refusal and "checked" not in refusal

    install(wks, *NO_MARKER, flags=["--or-local"])
    assert commit(wks, "-a") == "checked in /workspaces/repo\n"
    repo.git("config", "--unset", "wks.program")
    assert commit(wks, PATH=PATH_WITHOUT_WKS).endswith(f"with no sandbox\nchecked in {repo.path}\n")
    repo.write("README.md", "MARKER\n")
    assert "1:MARKER" in commit(wks, "-a", ok=False, PATH=PATH_WITHOUT_WKS)


def test_with_husky_the_check_goes_into_the_users_script(wks, repo):
    repo.write(".husky/_/h", 'sh -e "$(dirname "$(dirname "$0")")/$(basename "$0")" "$@"\n')
    repo.write(".husky/_/pre-commit", '#!/usr/bin/env sh\n. "$(dirname "$0")/h"\n', 0o755)
    repo.write(".husky/pre-commit", "echo theirs\n", 0o644)
    repo.git("config", "core.hooksPath", ".husky/_")
    before, generated = contents(repo / ".husky"), contents(repo / ".husky/_")
    install(wks, "echo", "ours")
    assert commit(wks) == "ours\ntheirs\n" and contents(repo / ".husky/_") == generated
    wks("hook", "git", "uninstall")
    assert contents(repo / ".husky") == before and "wks" not in repo.read(".git/config").replace(str(repo.path), "")


def test_linked_worktrees_share_the_hook(wks, repo, tmp_path):
    linked = tmp_path / "linked"
    repo.git("worktree", "add", "-q", linked)
    install(wks, *NO_MARKER, cwd=linked)
    (linked / "README.md").write_text("MARKER\n")
    assert "checked in /workspaces/linked\n1:MARKER" in commit(wks, "-a", cwd=linked, ok=False)
    assert "checked in /workspaces/repo" in commit(wks)


def test_a_recipe_that_needs_trust_fails_the_commit_without_a_question(wks, repo):
    repo.write(".devcontainer.json", json.dumps({"customizations": {"wks": {"allow": ["example.test"]}}}))
    install(wks, "true")
    terminal = wks.terminal([shutil.which("git"), "commit", "--allow-empty", "-m", "change"])
    terminal.expect("run `wks trust`")
    assert terminal.wait() == 1
    wks("trust", "--yes")
    commit(wks)


def test_bad_requests_change_nothing(cli, repo):
    cli.cwd = repo
    for words in (["install"], ["install", "--"], ["install", "make"], ["remove"], ["uninstall", "x"]):
        assert "wks hook git --help" in cli("hook", "git", *words, status=2).err
    assert "longer than" in install(cli, "x" * 70000, status=2).err
    repo.write(HOOK, "#!/usr/bin/python3\n", 0o755)
    repo.write(f"{HOOK}.before-wks", "older")
    before = contents(repo / ".git/hooks")
    assert "move one of them away" in install(cli, "true", status=1).err
    repo.git("config", "core.hooksPath", "/dev/null")
    assert "core.hooksPath" in install(cli, "true", status=1).err
    assert contents(repo / ".git/hooks") == before


def test_lines_added_to_the_hook_outlast_the_check(cli, repo):
    cli.cwd = repo
    install(cli, "true")
    repo.write(HOOK, repo.read(HOOK) + "echo mine\n")
    install(cli, "false")
    cli("hook", "git", "uninstall")
    assert repo.read(HOOK) == "#!/bin/sh\necho mine\n"


def test_a_folder_for_all_repos_is_pointed_out(cli, repo, tmp_path):
    cli.cwd = repo
    assert "all your repos" not in install(cli, "true").err
    repo.git("config", "--global", "core.hooksPath", "~/hooks")
    assert "all your repos" in install(cli, "true").err
    assert os.access(f"{repo.env['HOME']}/hooks/pre-commit", os.X_OK)
