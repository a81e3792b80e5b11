"""Agents with a profile: the real CLIs against a mock model server, and a script for what any agent gets."""

import json
import re
import secrets
import subprocess
import time
from pathlib import Path

import pytest
from support import host
from support.agents import CLAUDE, CODEX, GEMINI
from support.models import Shell, mock_models
from support.servers import Certificates
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.tiers("ns")
AGENTS = [
    pytest.param(CLAUDE, id="claude"),
    pytest.param(CODEX, id="codex", marks=pytest.mark.slow),
    pytest.param(GEMINI, id="gemini", marks=pytest.mark.slow),
]
EVERYTHING = "env; cat /proc/[0-9]*/environ 2>/dev/null; find ~ -type f -exec tail -v -n +1 {} +"
CALL = (
    'curl -s -o /dev/null -w "%{http_code} " -H "Authorization: Bearer $TOKEN" '
    """-d '{"messages":[]}' "$URL/v1/messages" """
)


@pytest.fixture
def key():
    return f"made-up-{secrets.token_hex(16)}"


@pytest.fixture(scope="module")
def scripts(shared_dir) -> Path:
    """Stand-ins that run the script in STEPS."""
    folder = shared_dir / "agent-scripts"
    folder.mkdir(exist_ok=True)
    for name in ("claude", "codex", "gemini", "robot"):
        (folder / name).write_text('#!/bin/sh\neval "$STEPS"\n')
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def user(wks, scripts):
    """user(path, content) writes a file in the home of a user who has the stand-ins."""
    wks.env["PATH"] = f"{scripts}:{wks.env['PATH']}"

    def write(path, content):
        file = Path(wks.env["HOME"], path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return file

    yield write
    host.remove_tree(wks.home / "agents")


def play(wks, steps, *command, **options):
    return wks("run", "-e", f"STEPS={steps}", *command, **options)


def own_profile(wks, text):
    (wks.home / "agents").mkdir(exist_ok=True)
    (wks.home / "agents/robot.json").write_text(text if isinstance(text, str) else json.dumps(text))


def recorded(wks) -> bytes:
    return b"".join(path.read_bytes() for path in (wks.home / "state").rglob("*") if path.is_file())


def last(wks):
    return wks("show", "--json").json()


@pytest.mark.parametrize("agent", AGENTS)
def test_a_real_agent_makes_a_change(wks, models, key, agent):
    models.script(Shell(f"echo fixed > made.txt; printenv {agent.key_variable}"), "It is made.")
    installed = agent.env(wks, models.port, key)
    result = wks("run", agent.name, *agent.headless, "make the file", env=installed)

    assert "It is made." in result.out and "denied" not in result.err
    assert "+fixed" in wks("diff").out
    assert models.keys == {key} and len(models.requests) == 2
    shown_to_the_model = json.dumps(models.requests[1].body)
    assert "wksplaceholder" in shown_to_the_model and key not in shown_to_the_model
    assert key.encode() not in recorded(wks) and not (wks.home / "secrets").exists()
    assert last(wks)["command"] == [agent.name, *agent.headless, "make the file"]
    assert last(wks)["state"] == "done"

    events = wks("trace", "--json").json_lines()

    def seen(kind, event, field):
        return [str(e.get(field)) for e in events if e["kind"] == kind and e.get("event") == event]

    assert any("make the file" in prompt for prompt in seen("model", "request", "prompt"))
    assert any("made.txt" in summary for summary in seen("tool", "call", "summary"))
    assert any("wksplaceholder" in output for output in seen("tool", "result", "output"))
    assert any("printenv" in argv for argv in seen("process", "exec", "argv"))
    why = wks("why", "last", "made.txt").out
    assert "make the file" in why and "echo fixed" in why

    first, asked = last(wks)["id"], len(models.seen)
    again = wks("replay", "--rerun", first, env={"PATH": installed["PATH"]})
    assert "It is made." in again.out and len(models.seen) == asked
    assert last(wks)["id"] != first and "+fixed" in wks("diff").out


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_a_real_agent_asks_nothing_and_continues(wks, models, key, agent):
    installed = agent.env(wks, models.port, key)

    def leave(terminal):
        for _ in range(20):  # they take keys that come too soon, or too fast, for pasted text
            for keys in ("\x15", "/exit" if agent is CLAUDE else "/quit", "\r"):
                terminal.send(keys)
                terminal.pump(0.5)
            if terminal.process.poll() is not None:
                break
        assert terminal.wait(30) == 0 and last(wks)["state"] == "paused"

    # Codex spends one turn on a title.
    models.script(*[Shell("echo fixed > made.txt")] * 3, *["Finished-one."] * 3)
    terminal = wks.spawn("run", agent.name, "remember-the-walrus", env=installed, columns=120)
    terminal.expect("Finished-one", timeout=60)
    leave(terminal)
    assert "+fixed" in wks("diff").out

    terminal = wks.spawn("continue", env=installed, columns=120)
    terminal.expect("remember-the-walrus", timeout=60)
    leave(terminal)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, vendor, token",
    [
        (CLAUDE, "api.anthropic.com", "sk-ant-oat01-"),
        (CODEX, "api.openai.com", "sk-proj-"),
        (GEMINI, "generativelanguage.googleapis.com", ""),
    ],
    ids=["claude", "codex", "gemini"],
)
def test_a_real_agent_reaches_its_vendor_over_tls(wks, tmp_path, key, agent, vendor, token):
    """A route leads the vendor's name to the mock. Claude Code has a subscription."""
    token += key
    tls = Certificates(tmp_path, vendor)
    with mock_models(Shell("echo fixed > made.txt"), tls=tls) as models:
        wks.configure(caFile=str(tls.ca), routes={f"{vendor}:443": f"127.0.0.1:{models.port}"})
        env = agent.env(wks, models.port, token) | {agent.url_variable: None}
        if agent is CLAUDE:
            del env[agent.key_variable]
            login = Path(wks.env["HOME"], ".claude/.credentials.json")
            login.parent.mkdir()
            login.write_text(json.dumps({"claudeAiOauth": {"accessToken": token}}))
        assert "denied" not in wks("run", agent.name, *agent.headless, "go", env=env).err
    assert models.keys == {token} and "+fixed" in wks("diff").out


@pytest.mark.slow
def test_claude_starts_as_root(wks, repo, models, key):
    repo.write(".devcontainer.json", '{"remoteUser": "root"}')
    models.script(Shell("id -u > made.txt"))
    wks("run", "claude", "-p", "go", env=CLAUDE.env(wks, models.port, key))
    assert "\n+0\n" in wks("diff").out


@pytest.mark.slow
def test_a_missing_agent_is_installed_in_the_template(wks, models, key):
    registry = subprocess.run(["npm", "config", "get", "registry"], capture_output=True, text=True, check=True)
    reach = network_env() | {"npm_config_registry": registry.stdout.strip()}
    env = CLAUDE.env(wks, models.port, key) | reach | {"PATH": f"{Path(wks.binary).parent}:/usr/bin:/bin"}
    models.script(Shell("command -v claude > made.txt; npm view --fetch-retries=0 npm || echo shut >> made.txt"))
    wks("run", "claude", "-p", "go", env=env, timeout=IMAGE_TIMEOUT)
    assert re.search(r"\+.*/wks-agent/bin/claude\n\+shut\n", wks("diff").out)


def test_claude_gets_the_users_files_without_credentials(wks, user, key):
    user(".claude/CLAUDE.md", "Be brief.\n")
    user("dotfiles/tidy/run.sh", "echo tidied\n").chmod(0o755)
    user(".claude/skills/leaky/SKILL.md", f"Use {key}\n")
    user(".claude/skills/leaky/.env", "A=hidden-one\n")
    login = user(".claude/.credentials.json", {"claudeAiOauth": {"refreshToken": "hidden-two"}})
    skills = login.parent / "skills"
    (skills / "tidy").symlink_to("../../dotfiles/tidy")
    (skills / "login").symlink_to(login)
    (skills / "leaky/deep").symlink_to(user("private", "hidden-three"))
    settings = {"model": "opus", "env": {"A": "hidden-four"}, "apiKeyHelper": "echo hidden-five"}
    user(".claude/settings.json", settings | {"deep": [{"headers": {"A": "hidden-six"}, "token": "hidden-7"}]})
    user(".claude.json", {"theme": "light", "mcpServers": {"a": {"args": ["hidden-eight"]}}})

    steps = f'echo "$@"; ~/.claude/skills/tidy/run.sh; {EVERYTHING}'
    result = play(wks, steps, "-e", f"ANTHROPIC_API_KEY={key}", "claude", "-p", "go")
    assert result.out.startswith("--dangerously-skip-permissions -p go\ntidied\n")
    for carried in ("Be brief.", '"model":"opus"', '"theme":"light"', "ANTHROPIC_API_KEY=wksplaceholder"):
        assert carried in result.out
    assert "hidden-" not in result.out and key not in result.out
    assert "leaky/SKILL.md stays outside: it holds the agent's key" in result.err


def test_codex_keeps_only_known_settings(wks, user, key):
    user(".codex/auth.json", {"OPENAI_API_KEY": key})
    lines = ['\ufeffmodel = "big"', 'developer_instructions = """', 'model = "inner"', '"""', 'token = "hidden"']
    user(".codex/config.toml", "\r\n".join([*lines, "[profiles.a]", 'personality = "hidden"']))
    out = play(wks, EVERYTHING, "codex", "exec", "go").out
    assert 'model = "big"\napproval_policy = "never"' in out and 'base_url = "https://api.openai.com/v1"' in out
    assert "hidden" not in out and "inner" not in out and key not in out


def test_a_subscription_token_stays_outside_and_is_read_again(wks, user, models, key):
    def log_in(token):
        login = {"accessToken": token, "expiresAt": 1000 * int(time.time() + 3600)}
        user("moved/.credentials.json", {"claudeAiOauth": login})

    log_in(key)
    call = f'TOKEN=$CLAUDE_CODE_OAUTH_TOKEN URL=$ANTHROPIC_BASE_URL; {CALL}'
    env = {"ANTHROPIC_BASE_URL": models.local_url, "CLAUDE_CONFIG_DIR": wks.env["HOME"] + "/moved"}
    run = wks("run", "-d", "--keep", "-e", "STEPS=true", "claude", "-p", "go", env=env).out.strip()
    assert wks("exec", run, "sh", "-c", call).out == "200 " and models.keys == {key}

    log_in(f"{key}-renewed")
    models.refused = {key}
    assert wks("exec", run, "sh", "-c", f"{call}; {call}").out.endswith("200 ")
    assert models.seen[-1].key == f"{key}-renewed"
    assert key not in wks("exec", run, "sh", "-c", EVERYTHING).out
    wks("rm", run)


@pytest.mark.parametrize(
    "name, path, content, advice",
    [
        ("claude", "x", "", "no key or login to use; set ANTHROPIC_API_KEY"),
        ("claude", ".claude/.credentials.json", {"claudeAiOauth": {"accessToken": "old1", "expiresAt": 5}}, "expired"),
        ("codex", ".codex/auth.json", {"OPENAI_API_KEY": None, "tokens": {}}, "cannot use a ChatGPT login"),
        ("gemini", ".gemini/oauth_creds.json", "{", "set GEMINI_API_KEY"),
    ],
)
def test_without_a_credential_it_says_what_to_do(wks, user, name, path, content, advice):
    user(path, content)
    assert advice in wks("run", name, status=125).err
    assert wks("ls", "--all", "--json").json() == []


def test_asking_for_the_version_takes_no_credential(wks, user):
    assert play(wks, 'echo "$@"', "claude", "--version").out == "--version\n"


def test_a_users_profile_binds_its_key_to_its_server(wks, user, models, key):
    own_profile(wks, {"baseUrlVariable": "URL", "credentials": [{"variable": "TOKEN"}], "arguments": ["--yes"]})
    with mock_models() as allowed, mock_models() as other:
        steps = f'echo "$@"; {CALL}; URL={allowed.url}; {CALL}; URL={other.url}; {CALL}'
        result = play(wks, steps, *allowed.flags, "robot", "go", env={"URL": models.local_url, "TOKEN": key})
    assert result.out == "--yes go\n200 200 403 "
    assert models.keys == {key} and key not in allowed.keys and not other.seen


@pytest.mark.parametrize(
    "text, complaint",
    [
        ('{\n"host": []}', 'robot.json:2:1: unknown key "host"; did you mean "hosts"?'),
        ('{"carry": ["../x"]}', "carry: expected a path from the home folder"),
        ('{"credentials": [{}]}', '"variable" is missing'),
        ('{"npm": "a; b"}', "expected an npm package"),
        ('{"arguments": "-y"}', "expected a list"),
    ],
)
def test_a_faulty_profile_is_refused(wks, user, text, complaint):
    own_profile(wks, text)
    assert complaint in wks("run", "robot", status=125).err


@pytest.mark.tiers("ns", "emulated", "kvm")
@pytest.mark.slow_when_emulated
def test_an_interactive_agent_is_paused_and_continued(wks, user, key):
    steps = 'echo "$@" >> ~/talk; echo line >> made.txt; cat ~/talk made.txt; exit 3'
    wks.env["ANTHROPIC_API_KEY"] = key
    terminal = wks.spawn("run", "-e", f"STEPS={steps}", "claude", "--model", "big", "begin")
    assert terminal.wait() == 3 and "1 file changed" in terminal.output and "is paused" in terminal.output
    assert last(wks)["state"] == "paused"

    terminal = wks.spawn("continue")
    terminal.expect(r"big begin\s+--dangerously-skip-permissions --continue --model big\s+line\s+line")
    assert terminal.wait() == 3 and last(wks)["state"] == "paused"
    assert wks("diff").out.count("+line") == 2
    assert not any(key.encode() in path.read_bytes() for path in wks.home.glob("cache/kept/*/sandbox/*.json"))
    assert "set ANTHROPIC_API_KEY" in wks("resume", "last", env={"ANTHROPIC_API_KEY": None}).err
    wks("rm", "--force", "last")


CLAUDE_CALL = f"TOKEN=$ANTHROPIC_API_KEY URL=$ANTHROPIC_BASE_URL; {CALL}"


def test_a_key_given_to_a_visit_stays_outside(wks, user, models, key):
    wks.env["ANTHROPIC_BASE_URL"] = models.local_url
    given = ("-e", f"ANTHROPIC_API_KEY={key}")
    play(wks, f"env; {CLAUDE_CALL}", "--keep", "-e", "ANTHROPIC_API_KEY=an-older-key", "claude", "-p", "go")
    for visit in (["continue", *given], ["exec", *given, "last", "claude"]):
        wks("pause", "last")
        out = wks(*visit).out
        assert key not in out and out.endswith("200 ") and models.seen[-1].key == key
    wks("rm", "--force", "last")


def test_a_run_goes_on_with_its_own_server_and_credential(wks, user, models, key):
    gateway = {"ANTHROPIC_BASE_URL": models.local_url, "ANTHROPIC_API_KEY": key}
    play(wks, CLAUDE_CALL, "--keep", "claude", "-p", "go", env=gateway)
    user(".claude/.credentials.json", {"claudeAiOauth": {"accessToken": "for-the-vendor"}})
    wks("pause", "last")
    result = wks("exec", "-q", "last", "sh", "-c", "echo ${CLAUDE_CODE_OAUTH_TOKEN-none}")
    assert result.out == "none\n" and "with ANTHROPIC_API_KEY, which you do not have now" in result.err

    wks("pause", "last")
    later = {"ANTHROPIC_API_KEY": key, "ANTHROPIC_AUTH_TOKEN": "for-another"}
    assert wks("continue", env=later).out == "200 " and models.keys == {key}

    wks("pause", "last")
    with mock_models() as other:
        assert wks("continue", env=later | {"ANTHROPIC_BASE_URL": other.local_url}).out == "200 " and other.seen
    wks("rm", "--force", "last")

    play(wks, "true", "claude", "-p", "go", env=gateway)
    assert wks("continue", "-e", f"STEPS={CLAUDE_CALL}", env=later).out == "200 " and models.keys == {key}


def test_codex_goes_to_the_server_in_its_settings(wks, user, models, key):
    wks.env["OPENAI_API_KEY"] = key
    steps = f"cat ~/.codex/config.toml; TOKEN=$OPENAI_API_KEY URL=$OPENAI_BASE_URL; {CALL}"
    user(".codex/config.toml", f"model_provider = 'openai'\r\nopenai_base_url = \"{models.local_url}\" # ours\r\n")
    out = play(wks, steps, "codex", "exec", "go").out
    assert f'base_url = "{models.url}"' in out and out.endswith("200 ") and models.keys == {key}

    user(".codex/config.toml", 'model_provider = "other"')
    assert "set OPENAI_BASE_URL to its URL, and OPENAI_API_KEY" in wks("run", "codex", status=125).err
    assert play(wks, steps, "codex", "exec", "go", env={"OPENAI_BASE_URL": models.local_url}).out.endswith("200 ")
    user(".codex/config.toml", "openai_base_url = 5")
    assert "correct openai_base_url in" in wks("run", "codex", status=125).err


def test_no_credential_of_the_users_is_carried_in(wks, user, key):
    held = {name: f"{key}-{name}" for name in ("stored", "other", "variable", "shadowed", "login")}
    for name, value in held.items():
        user(f".claude/rules/{name}.md", f"Use {value}\n")
    user(".claude/rules/fine.md", "Be brief.\n")
    user(".claude/.credentials.json", {"claudeAiOauth": {"accessToken": held["login"]}})
    user(".claude/settings.json", {"env": {"ANTHROPIC_AUTH_TOKEN": held["variable"]}})
    wks.env |= {"A": held["stored"], "B": held["other"], "ANTHROPIC_AUTH_TOKEN": held["shadowed"]}
    stored = {"ANTHROPIC_API_KEY": "A", "OTHER": "B"}
    try:
        for name, source in stored.items():
            wks("secret", "add", name, "--host", "api.test", "--from-env", source)
        result = play(wks, "ls ~/.claude/rules", *(f"--secret={name}" for name in stored), "claude", "-p", "go")
    finally:
        host.remove_tree(wks.home / "secrets")
    assert result.out == "fine.md\n" and "it holds one of the run's secrets" in result.err


def test_an_agent_comes_warm_from_the_pool(wks, user, key):
    del wks.env["WKS_POOL"]
    try:
        play(wks, "true", "claude", "-p", "go", env={"ANTHROPIC_API_KEY": key})
        host.wait_until(lambda: any(row["ready"] for row in wks("pool", "--json").json()["repos"]), "the pool", 120)
        user(".claude/CLAUDE.md", "Written since.\n")
        result = play(wks, "cat ~/.claude/CLAUDE.md", "claude", "-p", "go", env={"ANTHROPIC_API_KEY": key})
        assert result.out == "Written since.\n" and last(wks)["start"] == "warm"
    finally:
        wks("daemon", "stop")
    assert key.encode() not in recorded(wks)
