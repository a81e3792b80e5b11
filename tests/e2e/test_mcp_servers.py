"""The setting `mcp`: servers that wait in the sandbox, and the bridge to them."""

import json

import pytest
from support.agents import CLAUDE, CODEX, GEMINI
from support.models import Call, mock_models

pytestmark = pytest.mark.tiers("ns")
BRIDGE = "/run/wks-mcp/bridge --mcp"
# Its one tool tells which start of the server answers.
SERVER = r"""#!/usr/bin/perl
$| = 1;
open my $starts, "+>>", "/tmp/starts"; print $starts "$$\n"; seek $starts, 0, 0;
my $number = () = <$starts>;
while (<STDIN>) {
    die "asked to crash\n" if /crash/;
    my ($id) = /"id": ?("[^"]*"|\d+)/ or next;
    my ($version) = /"protocolVersion": ?"([^"]*)"/;
    my $about = '"capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}';
    my $text = "start $number, $ENV{GREETING}, @ARGV, uid $<";
    my $answer = /"initialize"/
        ? qq("result":{"protocolVersion":"$version",$about})
        : m{"tools/list"} ? qq("result":{"tools":[{"name":"who","description":"Who","inputSchema":{"type":"object"}}]})
        : m{"tools/call"} ? qq("result":{"content":[{"type":"text","text":"$text"}]})
        : qq("error":{"code":-32601,"message":"no such method"});
    print qq({"jsonrpc":"2.0","id":$id,$answer}\n);
}
"""
HTTP_SERVER = r"""
use IO::Socket::INET;
my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:3917", Listen => 5) or die;
while (my $client = $listener->accept) {
    while (<$client>) { /^\r$/ and print $client "HTTP/1.0 200 OK\r\n\r\nserved" and last }
}
"""
CALL = """echo '{"jsonrpc":"2.0","id":1,"method":"tools/call"}' | """ + BRIDGE + " notes"
NOTES = {"command": "./server.pl", "args": ["a b", "$c"], "env": {"GREETING": "hello"}}


@pytest.fixture
def served(wks, repo):
    repo.write("server.pl", SERVER)
    (repo.path / "server.pl").chmod(0o755)
    wks.configure(mcp={"notes": NOTES})
    return wks


def said(line):
    return json.loads(line)["result"]["content"][0]["text"]


@pytest.mark.tiers("ns", "emulated", "kvm")
@pytest.mark.slow_when_emulated
def test_the_first_client_gets_the_waiting_server_and_the_next_a_new_one(served):
    result = served.sh(f"id -u; wc -l </tmp/starts; {CALL}; {CALL}")
    uid, before, first, second = result.out.splitlines()
    assert before == "1" and "MCP" not in result.err
    assert [said(first), said(second)] == [f"start {n}, hello, a b $c, uid {uid}" for n in (1, 2)]


def test_large_messages_pass_both_ways(wks):
    wks.configure(mcp={"echo": {"command": "cat"}})
    message = "x" * 5_000_000 + "\n"
    assert wks.sh(f"{BRIDGE} echo", input=message).out.lstrip() == message


def test_a_crash_is_shown_and_the_next_client_is_served(served):
    crash = f"mkfifo /tmp/in; exec 3<>/tmp/in; echo crash >&3; {BRIDGE} notes </tmp/in || echo failed"
    result = served.sh(f"{crash}; {CALL}")
    failed, answer = result.out.splitlines()
    assert failed == "failed" and said(answer).startswith("start 2,")
    assert "'notes' has ended:\nasked to crash" in result.err


def test_a_server_that_died_while_it_waited_is_replaced(served):
    gone = "pid=$(cat /tmp/starts); kill $pid; while [ -e /proc/$pid ]; do sleep 0.01; done"
    assert said(served.sh(f"{gone}; {CALL}").out).startswith("start 2,")


def test_a_repo_needs_no_trust_for_an_http_server(wks, repo):
    web = {"command": "perl", "args": ["-e", HTTP_SERVER], "url": "http://localhost:3917/mcp"}
    repo.write(".devcontainer/devcontainer.json", json.dumps({"customizations": {"wks": {"mcp": {"web": web}}}}))
    assert wks.sh("curl -sS http://localhost:3917/mcp").out == "served"


def test_servers_run_in_the_pool_and_their_failures_reach_the_run(served):
    broken = {"command": "sh", "args": ["-c", r"printf 'no module \033[2Jnamed x\n' >&2; exit 3"]}
    served.configure(mcp={"notes": NOTES, "broken": broken, "absent": {"command": "no-such"}}, pool={"size": 1})
    del served.env["WKS_POOL"]
    try:
        served("pool", "warm")
        result = served.sh(CALL)
        assert served("show", "--json").json()["start"] == "warm"
        served("pool", "warm")
        served.configure(mcp={"notes": NOTES | {"env": {"GREETING": "changed"}}}, pool={"size": 1})
        assert "changed" in said(served.sh(CALL).out)
    finally:
        served("daemon", "stop")
    assert said(result.out).startswith("start 1,")
    assert "'broken' did not start: it ended with status 3" in result.err and r"module \x1b[2Jnamed x" in result.err
    assert "'absent' did not start: no-such is not in the sandbox" in result.err


@pytest.mark.parametrize(
    "server, column, complaint",
    [
        ('"a b": {}', 1, "no plain name"),
        ('"s": {}', 1, 'add the "command"'),
        ('"s": {"comand": "x"}', 7, "did you mean 'command'"),
        ('"s": {"command": "npx -y x"}', 7, 'put its arguments in "args"'),
        ('"s": {"args": ["a", 1]}', 21, "s.args: expected a text"),
        ('"s": {"env": {"T": "${T}"}}', 15, "not filled in"),
        ('"s": {"url": "http://example.test/"}', 7, "runs in the sandbox"),
        ('"s": {"command": "x", "type": "http"}', 1, 'needs a "url"'),
    ],
)
def test_mistakes_are_pointed_at(wks, server, column, complaint):
    (wks.home / "config.json").write_text('{"mcp": {\n%s}}' % server)
    err = wks("run", "true", status=125).err
    assert f"config.json:2:{column}: mcp: " in err and complaint in err


def test_the_profiles_register_both_kinds(served, tmp_path):
    web = {"command": "perl", "args": ["-e", HTTP_SERVER], "url": "http://localhost:3917/mcp"}
    served.configure(mcp={"notes": NOTES, "web": web})
    files = {"claude": ".claude.json", "codex": ".codex/config.toml", "gemini": ".gemini/settings.json"}
    (tmp_path / "bin").mkdir()
    shown = {}
    for agent in (CLAUDE, CODEX, GEMINI):
        (tmp_path / "bin" / agent.name).write_text(f"#!/bin/sh\ncat ~/{files[agent.name]}\n")
        (tmp_path / "bin" / agent.name).chmod(0o755)
        env = {"PATH": f"{tmp_path}/bin:{served.env['PATH']}", agent.key_variable: "made-up-key-0123456789"}
        shown[agent.name] = served("run", agent.name, *agent.headless, "hello", env=env)
    stdio = {"command": "/run/wks-mcp/bridge", "args": ["--mcp", "notes"]}
    assert shown["claude"].json()["mcpServers"] == {
        "notes": {"type": "stdio", **stdio},
        "web": {"type": "http", "url": web["url"]},
    }
    assert shown["gemini"].json()["mcpServers"] == {"notes": stdio, "web": {"httpUrl": web["url"]}}
    assert shown["codex"].out.endswith(
        '[mcp_servers.notes]\ncommand = "/run/wks-mcp/bridge"\nargs = ["--mcp","notes"]\n'
        '[mcp_servers.web]\nurl = "http://localhost:3917/mcp"\n'
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, call",
    [
        (CLAUDE, Call("mcp__notes__who", {})),
        (CODEX, Call("exec", "text(await tools.mcp__notes__who({}))")),
        (GEMINI, Call("mcp_notes_who", {})),
    ],
    ids=["claude", "codex", "gemini"],
)
def test_a_real_agent_calls_the_waiting_server(served, agent, call):
    with mock_models(call, "Done.") as models:
        served("run", agent.name, *agent.headless, "Who?", env=agent.env(served, models.port, "made-up-key-0123456789"))
        assert "start 1, hello, a b $c" in json.dumps(models.requests[-1].body)
