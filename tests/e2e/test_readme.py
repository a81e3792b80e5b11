"""The README's examples, read from it and typed line by line. Every host is a server on loopback."""

import re
import subprocess
from pathlib import Path

import pytest
from support.agents import CLAUDE
from support.data import PACKAGES
from support.models import Shell, mock_models
from support.wks import IMAGE_TIMEOUT, Result, network_env

pytestmark = pytest.mark.tiers("ns")
TITLES = ["Try a change", "Let an agent work", "Lend a token", "Rehearse a migration", "Catch a flaky test"]


@pytest.fixture(scope="module")
def examples(source_dir) -> dict[str, dict[str, str]]:
    """From each title to its blocks, by their language."""
    section = re.search(r"(?ms)^## Examples\n(.*?)^## ", (source_dir / "README.md").read_text())[1]
    found = re.findall(r"(?ms)^\*\*(.*?)\.\*\*(.*?)(?=^\*\*|\Z)", section)
    return {title: dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text)) for title, text in found}


def typed(wks, example, status=0, **env):
    """Runs each line only when its result is asked for."""
    for line in example["sh"].splitlines():
        place = {"cwd": wks.cwd, "env": wks.env | env, "stdin": subprocess.DEVNULL}
        done = subprocess.run(["sh", "-c", line], capture_output=True, timeout=IMAGE_TIMEOUT, **place)
        result = Result([line], done.returncode, done.stdout, done.stderr)
        assert result.returncode == status, result
        yield result


def test_no_example_or_page_is_missed(examples, source_dir):
    assert list(examples) == TITLES
    links = set(re.findall(r"]\((.*?)\)", (source_dir / "README.md").read_text()))
    assert links >= {f"man/{page.name}" for page in source_dir.glob("man/*")}
    assert [link for link in links if not (source_dir / link).exists()] == []


def test_try_a_change(wks, repo, examples):
    repo.commit({"Makefile": "format:\n\tsed -i 's/  */ /g' *.txt\n", "old.txt": "a   b\n"})
    repo.write("untracked.txt", "c   d\n")
    lines = typed(wks, examples["Try a change"])
    next(lines)
    assert {"+a b", "-c   d", "+c d"} <= set(next(lines).out.splitlines())
    assert repo.read("old.txt") == "a   b\n"
    assert len(list(lines)) == 1
    assert (repo.read("old.txt"), repo.read("untracked.txt")) == ("a b\n", "c d\n")


def test_let_an_agent_work(wks, repo, examples):
    repo.commit({"src/total.sh": "echo 41\n"})
    fix, key = "sed -i s/41/42/ src/total.sh", "made-up-key-of-the-readme"
    with mock_models(Shell(f"{fix}; env"), "It passes now.") as models:
        run, trace, why = typed(wks, examples["Let an agent work"], **CLAUDE.env(wks, models.port, key))
    assert "It passes now." in run.out and "+echo 42" in wks("diff").out
    assert models.keys == {key} and key not in str(models.requests[-1].body)
    assert "turn 2" in trace.out and f"Bash: {fix}" in trace.out
    assert f"process  {fix}" in why.out and "Fix the failing test" in why.out


def test_lend_a_token(net, repo, examples, tmp_path):
    net.route("api.github.com")
    gh = Path(tmp_path, "gh")
    gh.write_text(f'#!/bin/sh\n[ "$*" = "auth token" ] && echo {net.token}\n')
    gh.chmod(0o755)
    call = 'curl -fsS -H "Authorization: Bearer $GH_TOKEN" https://api.github.com/private'
    repo.write("release.sh", f'#!/bin/sh\necho "$GH_TOKEN"\n{call}\n', mode=0o755)
    _, run, log = typed(net.wks, examples["Lend a token"], PATH=f"{tmp_path}:{net.wks.env['PATH']}")
    inside, answer = run.out.split()
    assert "wksplaceholder" in inside and answer == "welcome"
    assert [request.headers["authorization"] for request in net.app.seen] == [f"Bearer {net.token}"]
    assert "api.github.com" in log.out and "GH_TOKEN" in log.out and net.token not in log.out


def test_rehearse_a_migration(wks, repo, examples):
    example = examples["Rehearse a migration"]
    wks.configure(packages=PACKAGES)
    repo.write(".devcontainer/devcontainer.json", example["json"])
    repo.write("db/seed.sql", "CREATE TABLE plans (id int PRIMARY KEY, name text); INSERT INTO plans SELECT 1, 'free'")
    repo.write("db/migrate.sql", "UPDATE plans SET name = 'starter' WHERE name = 'free';")
    for _ in range(2):
        run, diff = typed(wks, example, **network_env())
        assert run.out == "UPDATE 1\n"
        assert re.search(r"(?s)plans.*free.*starter", diff.out)


def test_catch_a_flaky_test(wks, repo, examples):
    repo.commit({"Makefile": "test:\n\t@test $$WKS_INDEX != 5\n"})
    (run,) = typed(wks, examples["Catch a flaky test"], status=2)
    runs = wks("ls", "--json").json()
    assert sorted(each["exit_code"] for each in runs) == [0] * 7 + [2]
    assert all(each["id"] in run.out for each in runs)
