"""wks mcp install, with the real agents."""

import json
import subprocess
from pathlib import Path

import pytest
from support import host
from support.agents import CLAUDE, CODEX, GEMINI
from support.models import Call, mock_models

# A file of the user's, with a server of their own.
FILES = {
    "claude": (".claude.json", '{"mine": "kept", "mcpServers": {"other": {"command": "false", "env": {"K": "${USER}"}}}}'),
    "codex": (".codex/config.toml", '# kept\n[mcp_servers.other]\ncommand = "false"\nenv = { K = "${USER}" }\n'),
    "gemini": (
        ".gemini/settings.json",
        '{ // kept\n "security": {"folderTrust": {"enabled": false}},\n'
        ' "mcpServers": {"other": {"command": "false", "env": {"K": "${USER}"}}}}',
    ),
}


def having(agent, wks):
    wks.env["PATH"] = f"{agent.folder()}:{host.SYSTEM_PATH}"
    wks.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"


def on_host(wks, *argv, env={}):
    done = subprocess.run(
        argv, cwd=wks.cwd, env=wks.env | env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done
    return done.stdout + done.stderr


def users_file(wks, name, text):
    file = Path(wks.env["HOME"], FILES[name][0])
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(text.encode())
    return file


@pytest.mark.slow
@pytest.mark.parametrize("agent", [CLAUDE, CODEX, GEMINI], ids=lambda agent: agent.name)
def test_it_is_registered_once_and_the_rest_stays(cli, agent):
    having(agent, cli)
    file = users_file(cli, agent.name, FILES[agent.name][1])

    assert " now has " in cli("mcp", "install", agent.name, "--", "--allow", "first.test").err
    assert " now has " in cli("mcp", "install", agent.name, "--", "--allow", "second.test").err
    text = file.read_text()
    again = cli("mcp", "install", agent.name, "--", "--allow", "second.test").err
    assert " already has " in again and file.read_text() == text
    assert "kept" in text and "${USER}" in text and str(cli.home) in text

    listed = on_host(cli, agent.name, "mcp", "list")
    [ours] = [line for line in listed.splitlines() if str(cli.binary) in line]
    assert "mcp --allow second.test" in ours and "first.test" not in listed and "other" in listed
    if agent is not GEMINI:
        on_host(cli, *again.split("to remove it: ")[1].split())
        assert "second.test" not in file.read_text() and "other" in file.read_text()

    file.write_text("{ broken [")
    assert file.name in cli("mcp", "install", agent.name, status=1).err and file.read_text() == "{ broken ["


@pytest.mark.slow
@pytest.mark.parametrize(
    "before",
    ["", "{}", '{"mcpServers": null}', '{"mcpServers": {}}', '{\r\n\t"a": 1\r\n}', '{"mcpServers": {"wks": 1, "b": {}}}'],
)
def test_geminis_file_is_edited_behind_its_link(cli, tmp_path, before):
    having(GEMINI, cli)
    real, link = tmp_path / "dotfile", users_file(cli, "gemini", "")
    real.write_bytes(before.encode())
    real.chmod(0o640)
    link.unlink()
    link.symlink_to(real)
    cli("mcp", "install", "gemini")

    expected = json.loads(before or "{}")
    ours = {"command": str(cli.binary), "args": ["mcp"], "env": {"WKS_HOME": str(cli.home)}}
    expected["mcpServers"] = (expected.get("mcpServers") or {}) | {"wks": ours}
    assert json.loads(real.read_text()) == expected and real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "args, status, message",
    [
        ("vim", 2, "one of claude, codex and gemini"),
        ("claude codex", 2, "one of claude, codex and gemini"),
        ("claude -- --alow x", 2, "did you mean '--allow'"),
        ("codex", 1, "codex is not on your PATH"),
    ],
)
def test_a_mistake_changes_nothing(cli, args, status, message):
    before = sorted(Path(cli.env["HOME"]).rglob("*"))
    assert message in cli("mcp", "install", *args.split(), env={"PATH": "/nonexistent"}, status=status).err
    assert sorted(Path(cli.env["HOME"]).rglob("*")) == before


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_claude_on_the_host_works_in_a_sandbox(wks, repo):
    having(CLAUDE, wks)
    wks("mcp", "install", "claude", "--", "-e", "WORD=walrus")
    command = "echo $WORD-$((6 * 7)) | tee made.txt"
    with mock_models(Call("mcp__wks__create", {}), Call("mcp__wks__exec", {"command": command}), "Finished.") as models:
        env = CLAUDE.env(wks, models.port, "made-up-key-0123456789")
        assert "Finished." in on_host(wks, "claude", "-p", "go", "--allowedTools", "mcp__wks", env=env)

    assert "walrus-42" in json.dumps(models.requests[-1].body["messages"])
    assert not Path(repo, "made.txt").exists()
    host.wait_until(lambda: "+walrus-42" in wks("diff", status=None).out, "the sandbox's changes to be saved")
