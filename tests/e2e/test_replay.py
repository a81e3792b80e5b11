"""wks replay, and wks replay --rerun."""

import json
import os
import signal
import subprocess
import termios

import pytest
from support.agents import CLAUDE, CODEX, GEMINI
from support.models import Shell, mock_models
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.tiers("ns")

# Asks, runs the tool that the reply calls, and sends the result back, until a reply calls none.
AGENT = r"""
ask() { curl -fsS -H "x-api-key: ${KEY:-none}" -d "{\"model\":\"$1\",\"messages\":[$2]}" "$url/v1/messages"; }
url=$1
history='{"role":"user","content":"mend the build"}'
eval "${BEFORE:-}"
while reply=$(ask big "$history"); do
    command=$(echo "$reply" | sed -n 's/.*"command": "\([^"]*\)".*/\1/p')
    [ -n "$command" ] || { eval "${AFTER:-}"; exit; }
    id=$(echo "$reply" | sed 's/.*"id": "\(call_[0-9]*\)".*/\1/')
    call='{"type":"tool_use","id":"'$id'","name":"Bash","input":{"command":"'$command'"}}'
    result='{"type":"tool_result","tool_use_id":"'$id'","content":"'$(sh -c "$command" | tr '\n' ' ')'"}'
    history=$history',{"role":"assistant","content":['$call']},{"role":"user","content":['$result']}'
done
exit 9
"""
TITLE = """ask small '{"role":"user","content":"give this chat a title"}' || true"""


def record(wks, models, *turns, flags=(), **options):
    models.script(*turns)
    wks("run", *models.flags, *flags, "--", "sh", "-c", AGENT, "agent", models.url, **options)
    models.script()
    return wks("show", "--json", **options).json()["id"]


def rerun(wks, run, *flags, status=0, **options):
    return wks("replay", "--rerun", "--json", *flags, run, status=status, **options).json()


def play_until_first_line(wks):
    """The second line is at least 25 seconds away."""
    script = r"printf '\033[?25l\033[31mfirst\n'; read go; sleep 0.5; echo second"
    with wks.start("run", "--", "sh", "-c", script, stdin=subprocess.PIPE) as run:
        run.stdout.readline()
        run.communicate(b"\n")
    terminal = wks.spawn("replay", "--speed", "0.02")
    terminal.expect("first")
    assert not terminal.modes()[3] & termios.ECHO
    return terminal


def test_plays_colours_but_nothing_that_a_terminal_obeys_for_good(wks):
    hostile = r"\033]52;c;eA==\007\033]0;title\033\\\033[6n\033[c\033P$qm\033\\\033[?1000h\033[21t\033c\033(0\005\016"
    wks.sh(rf"printf 'a\033[1;31mb\033[2Ac{hostile}d\033[3J\n'")
    terminal = wks.spawn("replay", "-q")
    assert terminal.wait() == 0
    assert terminal.output == "a\033[1;31mb\033[2Acd\r\n\033[0m"
    assert "\033" not in wks("replay").out


@pytest.mark.parametrize("key, status", [("q", 0), (None, 143)])
def test_leaving_restores_the_terminal(wks, key, status):
    terminal = play_until_first_line(wks)
    terminal.send(key) if key else os.kill(terminal.process.pid, signal.SIGTERM)
    assert terminal.wait() == status
    assert "second" not in terminal.output and "\033[?25h" in terminal.output
    assert terminal.modes()[3] & termios.ECHO


def test_keys_pause_and_change_the_speed(wks):
    terminal = play_until_first_line(wks)
    terminal.send(" " + "+" * 16)
    with pytest.raises(AssertionError):
        terminal.expect("second", timeout=0.3)
    terminal.send(" ")
    terminal.expect("second", timeout=20)
    assert terminal.wait() == 0
    assert wks("replay", "--speed", "0.02", "--idle-limit", "1ms", timeout=20).out == "first\nsecond\n"


@pytest.mark.parametrize("flags", ["--speed=0", "--speed=nan", "--idle-limit=x", "--json", "--rerun --speed=2"])
def test_bad_options(cli, flags):
    assert "--" in cli("replay", *flags.split(), status=2).err


def test_rerun_starts_from_the_recorded_tree_with_no_key_and_no_server(wks, fresh_repo, models):
    here = {"cwd": fresh_repo}
    fresh_repo.write("draft", "uncommitted\n")
    wks("secret", "add", "KEY", "--host", f"localhost:{models.port}", "--from-env", "KEY", env={"KEY": "made-up-key"})
    turns = Shell("cat draft; ls; git log --format=%s; date; mktemp; echo $KEY"), Shell("date +%s%N > made"), "Done."
    run = record(wks, models, *turns, flags=("--secret", "KEY"), env={"KEY": "made-up-key"}, **here)
    wks("secret", "revoke", "KEY")
    fresh_repo.commit({"draft": "other\n", "later": ""})
    fresh_repo.write("untracked")
    verdict = rerun(wks, run, **here)
    assert (verdict["same"], verdict["requests"], verdict["recipe_changed"]) == (True, 3, False)
    assert models.seen == []
    assert wks("diff", verdict["rerun"], **here).out.count("diff --git") == 1
    assert "is the same as" in wks("replay", "--rerun", verdict["rerun"], **here).out


@pytest.mark.slow
def test_rerun_has_the_tree_of_a_run_that_changed_nothing(wks, fresh_repo, models):
    fresh_repo.write("draft", "then\n")
    run = record(wks, models, Shell("cat draft"), cwd=fresh_repo)
    fresh_repo.write("draft", "now\n")
    assert rerun(wks, run)["same"]


@pytest.mark.parametrize(
    "change, expected",
    [
        ("WORD=pear", {"kind": "tool_result", "turn": 2, "was": "apple ", "now": "pear "}),
        ("BEFORE=exit", {"kind": "missing_request", "turn": 1}),
        ("""BEFORE=history='{"role":"user","content":"mend the test"}'""", {"kind": "prompt", "now": "mend the test"}),
        ("""AFTER=ask big '{"role":"user","content":"more"}'""", {"kind": "new_request", "turn": 4}),
        ("AFTER=exit 3", {"kind": "exit_status", "was": "0", "now": "3"}),
        ("AFTER=echo two >> made", {"kind": "diff", "subject": "made", "line": 2, "now": "two"}),
    ],
)
def test_rerun_names_the_first_difference(wks, models, change, expected):
    run = record(wks, models, Shell("echo one > made"), Shell("echo ${WORD:-apple}"))
    assert rerun(wks, run, "-e", change, status=1)["difference"].items() >= expected.items()


def test_side_calls_may_come_at_any_point_or_not_at_all(wks, models):
    run = record(wks, models, "A title", Shell("echo one > made"), flags=("-e", f"BEFORE={TITLE}"))
    assert rerun(wks, run, "-e", f"AFTER={TITLE}")["requests"] == 3
    assert rerun(wks, run)["requests"] == 2


def test_rerun_reaches_nothing_that_the_run_was_allowed(wks, models):
    run = record(wks, models, "Done.")
    rerun(wks, run, "-e", "AFTER=curl -s $url/other; curl -s -d junk $url/v1/messages; true")
    assert models.seen == []


def test_rerun_answers_over_tls(wks, servers):
    with mock_models(Shell("echo one > made"), tls=servers.tls) as models:
        wks.configure(caFile=str(servers.tls.ca), routes={"api.test:443": f"127.0.0.1:{models.port}"})
        wks("secret", "add", "KEY", "--host", "api.test", "--from-env", "KEY", env={"KEY": "made-up-key"})
        wks("run", "--secret", "KEY", "--", "sh", "-c", AGENT, "agent", "https://api.test", env={"KEY": "made-up-key"})
    wks.configure()
    verdict = rerun(wks, "last")
    assert verdict["requests"] == 2


def test_values_of_variables_are_not_kept(wks):
    wks.sh('test "${#GIVEN}" = 13', "-e", "GIVEN=made-up-value", env={"OTHER": "made-up-value"})
    run = wks("show", "--json").json()["id"]
    assert "made-up-value" not in (wks.home / "state/runs" / run / "inputs.json").read_text()
    result = wks("replay", "--rerun", run, status=1)
    assert "-e GIVEN=VALUE" in result.err and "was not saved" in result.err and "exit status" in result.out
    assert rerun(wks, run, "-e", "GIVEN=another-value")["same"]


def test_only_a_bare_name_takes_todays_value(wks):
    wks.sh('echo "$BARE,$FAKED"', "-e", "BARE", "-e", "FAKED", "-e", "FAKED=fake", env={"BARE": "then", "FAKED": "real"})
    for _ in ("the run", "its rerun"):
        result = wks("replay", "--rerun", env={"BARE": "now", "FAKED": "real"})
        assert result.out.startswith("now,\n") and "-e FAKED=VALUE" in result.err


@pytest.mark.parametrize("login", ["", "me:made-up-word@"])
def test_a_base_url_is_kept_without_login_or_query(wks, models, login):
    profile = wks.home / "agents/printenv.json"
    profile.parent.mkdir(exist_ok=True)
    profile.write_text(json.dumps({"baseUrlVariable": "URL"}))
    url = f"http://{login}127.0.0.1:{models.port}/v1?key=made-up-word"
    wks("run", "printenv", "URL", env={"URL": url})
    kept = (wks.home / "state/runs" / wks("show", "--json").json()["id"] / "inputs.json").read_text()
    assert "made-up-word" not in kept and json.loads(kept)["user_env"] == [f"URL={models.local_url}/v1"]
    assert wks("replay", "--rerun").out.startswith(f"{models.url}/v1\n")


@pytest.mark.slow
def test_the_start_commands_of_a_rerun_reach_nothing(wks, fresh_repo, models):
    fresh_repo.commit({".devcontainer.json": json.dumps({"postStartCommand": f"curl -s {models.url}/started"})})
    wks.sh("true", *models.flags, "--cold", cwd=fresh_repo)
    assert [request.path for request in models.seen] == ["/started"]
    models.script()
    rerun(wks, "last", cwd=fresh_repo)
    assert models.seen == []


@pytest.mark.slow
def test_rerun_tells_of_a_changed_recipe_and_needs_trust_for_it(wks, fresh_repo):
    wks.sh("echo 1 > made", cwd=fresh_repo)
    run = wks("show", "--json", cwd=fresh_repo).json()["id"]
    fresh_repo.write(".devcontainer.json", json.dumps({"remoteEnv": {"A": "1"}}))
    assert rerun(wks, run)["recipe_changed"]
    fresh_repo.write(".devcontainer.json", json.dumps({"customizations": {"wks": {"allow": ["example.test"]}}}))
    assert "wks trust" in wks("replay", "--rerun", run, status=1).err


@pytest.mark.slow
def test_continue_keeps_the_recipe_and_can_be_rerun(wks, fresh_repo):
    fresh_repo.commit({f".devcontainer/{n}/devcontainer.json": json.dumps({"remoteEnv": {"WHICH": n}}) for n in "ab"})
    wks.sh("echo $WHICH >> made; cat made", "--recipe", "b", cwd=fresh_repo)
    assert wks("continue", cwd=fresh_repo).out == "b\nb\n"
    assert wks("replay", "--rerun", cwd=fresh_repo).out.startswith("b\nb\nRerun")


@pytest.mark.slow
@pytest.mark.parametrize("agent", [CLAUDE, CODEX, GEMINI], ids=lambda agent: agent.name)
def test_rerun_of_a_real_agent(wks, fresh_repo, models, agent):
    env = agent.env(wks, models.port, "made-up-key-0123456789") | network_env()
    models.script(Shell("echo ${WORD:-apple} | tee made"), "Done.")
    wks("run", "--", agent.name, *agent.headless, "make a file", env=env, cwd=fresh_repo, timeout=IMAGE_TIMEOUT)
    run = wks("show", "--json", cwd=fresh_repo).json()["id"]
    assert "made-up-key" not in (wks.home / "state/runs" / run / "inputs.json").read_text()
    models.script()
    keyless = {"PATH": env["PATH"]}
    verdict = rerun(wks, run, env=keyless)
    assert "+apple" in wks("diff", verdict["rerun"]).out
    difference = rerun(wks, run, "-e", "WORD=pear", env=keyless, status=1)["difference"]
    assert difference["kind"] == "tool_result" and "pear" in difference["now"]
    assert models.seen == []


@pytest.mark.slow
def test_rerun_follows_changes_into_a_submodule(wks, fresh_repo, make_repo):
    inner = make_repo("inner")
    inner.commit({"file": "then\n"})
    fresh_repo.git("-c", "protocol.file.allow=always", "submodule", "add", inner, "sub")
    fresh_repo.commit()
    wks.sh("echo ${WORD:-apple} >> sub/file", cwd=fresh_repo)
    run = wks("show", "--json", cwd=fresh_repo).json()["id"]
    fresh_repo.write("sub/file", "now\n")
    assert rerun(wks, run)["same"]
    assert rerun(wks, run, "-e", "WORD=pear", status=1)["difference"]["subject"] == "sub/file"
