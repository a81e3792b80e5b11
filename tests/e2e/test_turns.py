"""The working tree at each model turn, and the limit on tokens. A shell script plays the agent."""

import os
import subprocess

import pytest
from support.data import services
from support.host import read_line, wait_until
from support.models import INPUT_TOKENS, OUTPUT_TOKENS

only_ns = pytest.mark.tiers("ns")

PER_TURN = INPUT_TOKENS + OUTPUT_TOKENS
BODY = '{"model":"mock","messages":[{"role":"user","content":"go"}]}'


def agent(models, script: str) -> str:
    """In the script, `ask` takes a turn."""
    curl = f"curl -fsS -o /dev/null -H 'content-type: application/json' -d '{BODY}' {models.url}/v1/messages"
    return f"ask() {{ {curl}; }}\n{script}"


def step(wks, turn: int, run: str = "last") -> list[str]:
    return wks("diff", run, "--turn", str(turn), "--name-status").out.replace("\t", " ").splitlines()


def events(wks, kind: str, name: str) -> list[dict]:
    return [e for e in wks("trace", "--json", "--kind", kind).json_lines() if e.get("event") == name]


def start(wks, models, script: str, **options) -> subprocess.Popen:
    return wks.start("run", *models.flags, "--", "sh", "-ec", agent(models, script), stdin=subprocess.PIPE, **options)


@pytest.mark.slow_when_emulated
def test_each_turn_has_its_own_diff_and_can_be_forked(wks, repo, models):
    repo.write("mine", "before the run\n")
    script = """
        echo 0 >early
        ask; echo one >a; git add a; git -c user.name=t -c user.email=t@t.test commit -qm first
        ask
        ask; echo two >a; rm README.md
        ask; echo last >z"""
    wks.sh(agent(models, script), *models.flags)
    run = wks("show", "--json").json()["id"]
    assert [step(wks, n) for n in (1, 2, 3, 4)] == [["A a"], [], ["D README.md", "M a"], ["A z"]]
    assert "-one\n+two\n" in wks("diff", "--turn", "3").out
    assert "changed no files" in wks("diff", "--turn", "2").err
    assert [f["path"] for f in wks("diff", "--turn", "3", "--json", "--", "a").json()["files"]] == ["a"]
    saved = events(wks, "checkpoint", "turn")
    assert [e["turn"] for e in saved] == [1, 2, 3, 4]
    assert saved[1]["commit"] == saved[2]["commit"] == repo.git("rev-parse", f"refs/wks-turns/{run}/3").strip()
    for command in ("diff", "fork"):
        for number in ("0", "5"):
            assert "1 to 4" in wks(command, "--turn", number, status=1).err
        assert "not a turn's number" in wks(command, "--turn", "1/..", status=1).err

    repo.write("mine", "since the run\n")
    forked = wks("fork", "--turn", "3", "--name", "again")
    assert "conversation" in forked.err and "databases" in forked.err
    shown = wks("show", "again", "--json").json()
    assert (shown["id"], shown["state"], len(models.requests)) == (forked.out.strip(), "kept", 4)
    inside = wks("exec", "again", "--", "sh", "-ec", "cat a mine; git log -1 --format=%s; ls README.md; ! ls z")
    assert inside.out == "one\nbefore the run\nfirst\nREADME.md\n"
    assert "no turns" in wks("diff", "again", "--turn", "1", status=1).err
    wks("rm", "--force", run)
    assert run not in repo.git("for-each-ref")
    assert wks("diff", "again", "--name-status").out == "A\ta\nA\tearly\n"


@only_ns
def test_work_that_was_undone_has_turns_but_no_result(wks, repo, make_repo, models):
    repo.git("submodule", "add", "-q", make_repo("library"), "sub")
    repo.commit()
    wks.sh(agent(models, "ask; echo x >sub/new; ask; ask; rm sub/new; echo y >top; ask; rm top"), *models.flags)
    assert [step(wks, n) for n in (1, 2, 3, 4)] == [["A sub/new"], [], ["D sub/new", "A top"], ["D top"]]
    assert "has no changes" in wks("diff").err
    run = wks("show", "--json").json()["id"]
    wks("fork", "--turn", "3")
    assert wks("exec", "last", "--", "cat", "sub/new").out == "x\n"
    assert run in repo.git("-C", "sub", "for-each-ref")
    wks("rm", run)
    assert run not in repo.git("for-each-ref") + repo.git("-C", "sub", "for-each-ref")


@only_ns
def test_a_live_run_shows_its_turns(wks, models):
    process = start(wks, models, "ask; echo 1 >a; ask; echo 2 >b; echo ready; read -r _; echo 3 >c")
    assert read_line(process.stdout) == b"ready\n"
    assert (step(wks, 1), step(wks, 2)) == (["A a"], ["A b"])
    process.communicate(b"\n")
    assert step(wks, 2) == ["A b", "A c"]


@only_ns
def test_a_turn_that_cannot_be_saved_does_not_stop_the_agent(wks, models):
    wks.sh(agent(models, "ask; echo 1 >a; truncate -s 300M big; ask; rm big; echo 2 >b; ask; echo 3 >c"), *models.flags)
    assert "big" in events(wks, "checkpoint", "turn")[1]["error"]
    assert "not saved" in wks("diff", "--turn", "2", status=1).err
    assert "turns 1 to 2 together" in wks("diff", "--turn", "1").err
    assert (step(wks, 1), step(wks, 3)) == (["A a", "A b"], ["A c"])


@only_ns
@pytest.mark.slow
def test_a_save_that_hangs_does_not_hold_the_reply(wks, repo, models, tmp_path):
    gate = tmp_path / "gate"
    repo.git("config", "filter.slow.clean", f"until [ -e {gate} ]; do sleep 0.1; done; cat")
    repo.commit({".gitattributes": "*.slow filter=slow\n"})
    process = start(wks, models, "echo x >a.slow; ask; echo answered")
    try:
        assert read_line(process.stdout, 60) == b"answered\n"
    finally:
        gate.touch()
        process.communicate()
    assert events(wks, "checkpoint", "turn")[0]["late"]


@only_ns
@pytest.mark.slow
def test_a_busy_supervisor_does_not_hold_the_reply(wks, repo, models, tmp_path):
    entered, gate = tmp_path / "entered", tmp_path / "gate"
    repo.git("config", "filter.slow.clean", f"touch {entered}; until [ -e {gate} ]; do sleep 0.1; done; cat")
    repo.commit({".gitattributes": "*.slow filter=slow\n"})
    process = start(wks, models, "echo x >a.slow; echo ready; read -r _; ask; echo answered; read -r _")
    assert read_line(process.stdout) == b"ready\n"
    diff = wks.start("diff")
    try:
        wait_until(entered.exists, "the filter")
        os.write(process.stdin.fileno(), b"\n")
        assert read_line(process.stdout, 30) == b"answered\n"
    finally:
        gate.touch()
        diff.communicate()
    wait_until(lambda: events(wks, "checkpoint", "turn"), "the save")
    process.communicate(b"\n")
    assert events(wks, "checkpoint", "turn")[0]["late"]


@only_ns
def test_max_tokens_stops_a_run_whose_replies_have_no_counts(wks, net):
    ask = f"curl -fsS -d '{BODY}' http://{net.http}/v1/chat/completions"
    wks.sh(f"for _ in 1 2 3 4 5; do {ask}; done", "--allow", net.http, "--max-tokens", "20", status=123)
    assert [(e["input_tokens"], e["estimated"]) for e in events(wks, "model", "reply")] == [(len(BODY) // 4, True)] * 2


@pytest.mark.slow_when_emulated
def test_max_tokens_stops_the_run_and_saves_its_changes(wks, models):
    script = agent(models, "echo x >a; while ask; do :; done; sleep 600")
    assert "--max-tokens 1000" in wks.sh(script, *models.flags, "--max-tokens", "1k", status=123).err
    assert len(models.requests) == 1000 // PER_TURN + 1
    shown = wks("show", "--json").json()
    assert (shown["reason"], shown["exit_code"], shown["state"]) == ("tokens", 123, "done")
    assert wks("diff", "--name-status").out == "A\ta\n"


@only_ns
def test_turns_and_tokens_count_on_after_a_pause_and_a_rollback(wks, models):
    wks.sh(agent(models, "ask; echo 1 >a"), *models.flags, "--keep", "--max-tokens", str(3 * PER_TURN))
    wks("checkpoint", "last", "one")
    wks("pause")
    wks("exec", "last", "--", "sh", "-ec", agent(models, "ask; echo 2 >b"))
    wks("rollback", "one")
    wks("exec", "last", "--", "sh", "-ec", agent(models, "ask; echo 3 >c"))
    assert (step(wks, 1), step(wks, 3)) == (["A a"], ["A c"])
    endless = ("--", "sh", "-c", agent(models, "while ask; do :; done; sleep 600"))
    assert "--max-tokens" in wks("continue", "last", *endless, status=123).err
    wait_until(lambda: wks("show", "--json").json()["reason"] == "tokens", "the run's end")
    wait_until(lambda: not wks.sandboxes(), "the sandbox to go")
    assert len(models.requests) == 4
    wks("continue", "last", *endless, status=123)
    wait_until(lambda: not wks.sandboxes(), "the sandbox to go")
    assert len(models.requests) == 4
    wks("continue", "--max-tokens", "1M", "last", "--", "sh", "-ec", agent(models, "ask"))
    assert len(models.requests) == 5


@pytest.mark.parametrize("limit", ["0", "-1", "1.5M", "2G", "k", "", "9" * 19 + "k"])
def test_a_bad_limit_is_refused(cli, repo, limit):
    assert "such as 50000" in cli("run", f"--max-tokens={limit}", "true", cwd=repo, status=125).err


@only_ns
def test_database_changes_are_told_by_turn(wks, repo, models):
    repo.write("seed.sql", "CREATE TABLE t (id INTEGER PRIMARY KEY); CREATE TABLE u (id INTEGER PRIMARY KEY);")
    services(repo, sqlite={"path": "app.db", "seed": "seed.sql"})
    process = start(
        wks,
        models,
        """sql() { sqlite3 -cmd '.timeout 30000' app.db "$1"; }
        sql 'INSERT INTO t VALUES (1), (2)'; ask; echo; read -r _
        sql 'INSERT INTO u VALUES (1)'; ask; echo; read -r _
        sql 'DELETE FROM t; DELETE FROM u'""",
    )
    for count in (1, 2):
        assert read_line(process.stdout) == b"\n"
        wait_until(lambda: len(events(wks, "db", "turn")) == count, "the turn's event")  # noqa: B023
        os.write(process.stdin.fileno(), b"\n")
    process.communicate()
    first, second = events(wks, "db", "turn")
    assert [(e["turn"], e["inserted"]) for e in (first, second)] == [(1, 2), (2, 1)]
    assert len(second["summary"]) == 1 and second["summary"][0].endswith("u: +1 inserted")
    assert "changed nothing" in wks("db", "diff").err
    assert "data" not in wks("show", "--json").json()
