""".pre-commit-hooks.yaml and the setting preCommit, with the real pre-commit."""

import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.commits import PATH_WITHOUT_WKS, assert_no_clutter, user_runs
from support.servers import serving
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.tiers("ns")
CONFIG = ".pre-commit-config.yaml"
NO_MARKER = ["sh", "-c", 'echo "checked in $PWD"; ! grep -Hn MARKER "$@"', "-"]
COMMIT = ("git", "commit", "-q", "-m", "change")
# Lets pip install a hook with no index to ask.
BACKEND = """
import zipfile

def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/tidy-1-py3-none-any.whl", "w") as wheel:
        wheel.write("tidy.py")
        wheel.writestr("tidy-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tidy\\nVersion: 1\\n")
        wheel.writestr("tidy-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("tidy-1.dist-info/RECORD", "")
    return "tidy-1-py3-none-any.whl"
"""


@pytest.fixture
def sources(make_repo, source_dir):
    """What pre-commit uses of wks's own repo."""
    made = make_repo("sources")
    shutil.copy(source_dir / ".pre-commit-hooks.yaml", made.path)
    shutil.copytree(source_dir / "cli", made / "cli")
    made.commit()
    return made


@pytest.fixture
def use_hooks(repo, sources):
    def use(*hooks):
        entry = {"repo": str(sources.path), "rev": sources.git("rev-parse", "HEAD")}
        entry["hooks"] = [{"id": "wks", "files": r"\.txt$"} | hook for hook in hooks]
        repo.commit({CONFIG: json.dumps({"repos": [entry]})})

    return use


def test_a_failure_blocks_the_commit_with_its_output(wks, repo, use_hooks):
    repo.write("it's a.txt", "fine\n")
    use_hooks({"args": NO_MARKER}, {"args": ["git", "diff", "--cached", "--stat", "--"], "verbose": True})
    user_runs(wks, "pre-commit", "install")
    repo.write("it's a.txt", "MARKER\n")
    output = user_runs(wks, *COMMIT, "-a", ok=False)
    assert "checked in /workspaces/repo\nit's a.txt:1:MARKER" in output and "1 file changed" in output
    repo.write("b.txt", "fine\n")
    repo.git("add", "b.txt")
    user_runs(wks, *COMMIT)
    assert repo.status() == ' M "it\'s a.txt"'
    assert_no_clutter(wks, repo)


def test_fixes_come_back_from_each_batch_and_reach_the_next_hook(wks, repo, use_hooks):
    names = [f"{i}.txt" for i in range(24)]
    fix = ["sh", "-c", 'echo batch; sed -i "s/$0/$1/" $(shift; echo "$@")']
    use_hooks({"args": [*fix, "ugly", "plain"]}, {"args": ["-e", "A=b", "--", *fix, "plain", "neat"]})
    user_runs(wks, "pre-commit", "install")
    for name in names:
        repo.write(name, "ugly\n")
    repo.git("add", "-A")
    # With this variable pre-commit makes two batches, however many processors there are.
    output = user_runs(wks, *COMMIT, ok=False, TRAVIS="1")
    assert output.count("files were modified by this hook") == 2 and output.count("batch\n") == 4
    assert "exit code" not in output and {repo.read(name) for name in names} == {"neat\n"}
    assert set(repo.status().splitlines()) == {f"AM {name}" for name in names}
    assert_no_clutter(wks, repo)


def test_a_dirty_submodule_does_not_hide_what_is_staged(wks, repo, use_hooks, make_repo):
    repo.git("submodule", "-q", "add", make_repo("lib"), "lib")
    repo.write("a.txt", "old\n")
    use_hooks({"args": ["sh", "-c", "git show :a.txt; git status --porcelain"], "verbose": True})
    user_runs(wks, "pre-commit", "install")
    for name in ("a.txt", "lib/README.md", "untracked"):
        repo.write(name, "new\n")
    assert user_runs(wks, *COMMIT, "a.txt").rstrip().endswith("\nnew\nM  a.txt")


def test_all_files_sees_the_working_tree_and_a_team_may_do_without_wks(wks, repo, use_hooks):
    repo.write("a.txt", "fine\n")
    use_hooks({"args": NO_MARKER}, {"id": "wks-or-local", "args": ["--timeout", "5m", "--", *NO_MARKER]}, {})
    output = user_runs(wks, "pre-commit", "run", "--all-files", ok=False, PATH=PATH_WITHOUT_WKS)
    assert "wks is not installed" in output and "name no command" in output
    assert output.count("checked in") == 1 and f"with no sandbox\nchecked in {repo.path}\n" in output
    assert output.count("Passed") == 1
    repo.write("a.txt", "MARKER\n")
    output = user_runs(wks, "pre-commit", "run", "--all-files", ok=False)
    assert output.count("checked in /workspaces/repo\na.txt:1:MARKER") == 2


def test_the_plain_hook_is_found_after_pre_commit_has_renamed_it(wks, repo):
    repo.commit({CONFIG: "repos: []\n"})
    wks("hook", "git", "install", "--", "false")
    user_runs(wks, "pre-commit", "install")
    theirs = repo.read(".git/hooks/pre-commit")
    wks("hook", "git", "install", "--", "echo", "checked")
    assert user_runs(wks, *COMMIT, "--allow-empty") == "checked\n"
    wks("hook", "git", "uninstall")
    assert repo.read(".git/hooks/pre-commit") == theirs and not (repo / ".git/hooks/pre-commit.legacy").exists()


def test_the_setting_adds_to_the_built_in_set_up(cli, repo):
    def shown():
        return cli("recipe", "show", "--json", cwd=repo).out

    repo.write("go.mod", "module example.test/a\n")
    cli.configure(preCommit=True)
    assert "install-hooks" not in shown()
    repo.write(CONFIG, "repos: []\n")
    assert "pre-commit install-hooks" in shown() and "go mod download" in shown()
    repo.write(".devcontainer.json", json.dumps({"customizations": {"wks": {"preCommit": False}}}))
    assert "install-hooks" not in shown()
    cli.configure(preCommit="maybe")
    assert "neither true nor false" in cli("recipe", "show", cwd=repo, status=1).err


@pytest.mark.slow
def test_a_whole_run_inside_needs_no_network(wks, repo, sources, make_repo, tmp_path):
    tool = make_repo("tool")
    manifest = [{"id": "tidy", "name": "tidy", "entry": "python -m tidy", "language": "python", "files": "README"}]
    tool.write(".pre-commit-hooks.yaml", json.dumps(manifest))
    tool.write("pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n')
    tool.write("backend.py", BACKEND)
    revisions = []
    for word in ("neat", "neater"):
        tool.write("tidy.py", f"import os, sys\nos.execvp('sed', ['sed', '-i', 's/ugly/{word}/', *sys.argv[1:]])\n")
        revisions.append(tool.commit())
    for served in (tool, sources):
        served.git("update-server-info")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    url = f"http://host.wks.internal:{server.server_port}"

    def configure(revision):
        ours = {"id": "wks", "args": NO_MARKER, "files": "README", "verbose": True}
        repos = [
            {"repo": f"{url}/tool/.git", "rev": revision, "hooks": [{"id": "tidy"}]},
            {"repo": f"{url}/sources/.git", "rev": sources.git("rev-parse", "HEAD"), "hooks": [ours]},
        ]
        repo.commit({CONFIG: json.dumps({"repos": repos}), "README.md": "ugly\n"})
        wks("run", "--", "true", env=network_env(), timeout=IMAGE_TIMEOUT)

    wks.configure(preCommit=True, allow=[f"localhost:{server.server_port}"])
    with serving(server):
        configure(revisions[0])
        wks("run", "--apply", "--", "pre-commit", "run", "--all-files", status=1)
        assert repo.read("README.md") == "neat\n"
        configure(revisions[1])
    wks.configure(preCommit=True)
    result = wks("run", "--apply", "--", "pre-commit", "run", "--all-files", status=1)
    assert repo.read("README.md") == "neater\n" and "checked in /workspaces/repo" in result.out
    assert wks("net", "log", "--json").json_lines() == []
    wks("hook", "git", "install", "--", "pre-commit", "run")
    repo.write("README.md", "MARKER\n")
    assert "README.md:1:MARKER" in user_runs(wks, *COMMIT, "-a", ok=False)
