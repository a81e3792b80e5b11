"""wks mcp: an agent on the host, with sandboxes as its hands."""

import base64
import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support import npm, processes, wait_until
from support.data import services
from support.mcp_client import McpClient
from support.sandbox import assert_nothing_left

on_ns = pytest.mark.tiers("ns")

OFFICIAL_CLIENT = r"""
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main() {
  const client = new Client({ name: "test", version: "1" });
  const seen = { errors: [] };
  const call = async (name, args, options) =>
    (await client.callTool({ name, arguments: args }, undefined, { timeout: 240000, ...options })).content[0].text;

  client.onerror = (error) => seen.errors.push(String(error));
  await client.connect(new StdioClientTransport({ command: "wks", args: ["mcp"], env: process.env }));
  seen.server = client.getServerVersion().name;
  seen.tools = (await client.listTools()).tools;
  seen.created = await call("create");
  await call("write_file", { path: "new.txt", content: "é\n" });
  seen.read = await call("exec", { command: "cat new.txt" });

  const abort = new AbortController();
  const onprogress = (progress) => {
    seen.progress = progress;
    abort.abort("enough");
  };
  await call("exec", { command: "sleep 600" }, { signal: abort.signal, onprogress }).catch(() => (seen.aborted = true));
  await client.ping();
  seen.destroyed = await call("destroy");
  await client.close();
  console.log(JSON.stringify(seen));
}

main();
"""


def sleepers(seconds):
    return [p for p in processes() if p.argv == ("sleep", str(seconds))]


def events(wks, run):
    return wks("trace", run, "--json").json_lines()


def test_protocol(cli):
    mcp = McpClient(cli)
    assert mcp.reply(mcp.request("server/discover"))["error"]["code"] == -32601
    for asked, given in [("2024-11-05", "2024-11-05"), ("2025-06-18", "2025-06-18"), ("1999", "2025-11-25")]:
        assert mcp.reply(mcp.request("initialize", protocolVersion=asked))["result"]["protocolVersion"] == given
    mcp.send(method="notifications/initialized")
    mcp.send(id=5, result={})
    mcp.write(b'\n\xef\xbb\xbf{"jsonrpc":"2.0","id":"a\\n","method":"ping"}\r\n')
    assert mcp.hear() == {"jsonrpc": "2.0", "id": "a\n", "result": {}}
    for line, code in [
        (b"{", -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"} x', -32700),
        (b'"\xff"', -32700),
        (b"[" * 5000, -32700),
        (b"[]", -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600),
        (b'{"id":0,"method":"ping"}', -32600),
        (b"x" * (17 << 20), -32600),
        (b'{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"apply"}}', -32602),
    ]:
        mcp.write(line + b"\n")
        assert mcp.hear()["error"]["code"] == code, line[:50]
    assert "command is required" in mcp.fails("exec")
    assert "NUL" in mcp.fails("exec", command="a\0b")
    for bad in (0, 1.5, "9", 1e99):
        assert "from 1 to 86400" in mcp.fails("exec", command="true", timeout_seconds=bad)
    assert "call create first" in mcp.fails("exec", command="true", timeout_seconds=2.0, background=None)
    assert "git" in mcp.fails("create")
    mcp.close()
    assert "--isolation" in cli("mcp", "--isolation", "nope", status=2).err


def test_batches(cli):
    def message(**members):
        return {"jsonrpc": "2.0", **members}

    calls = [message(id=n, method="tools/call", params={"name": "diff"}) for n in (1, 2)]
    silent = message(method="notifications/initialized")
    batches = [[silent], [*calls, silent, message(id=3, method="ping"), 7]]
    mcp = McpClient(cli)
    mcp.write("".join(json.dumps(batch) + "\n" for batch in batches).encode())
    replies = {reply["id"]: reply for reply in mcp.next_line()}
    assert replies.keys() == {1, 2, 3, None}
    assert replies[1]["result"]["isError"] and replies[3]["result"] == {} and replies[None]["error"]["code"] == -32600
    mcp.write(json.dumps([silent] * 65).encode() + b"\n")
    assert "1 to 64" in mcp.hear()["error"]["message"]
    mcp.close()


@on_ns
def test_official_client(wks):
    modules = npm.install("@modelcontextprotocol/sdk", "1.32.3").parent
    env = wks.env | {"NODE_PATH": str(modules)}
    seen = json.loads(subprocess.check_output(["node", "-e", OFFICIAL_CLIENT], cwd=wks.cwd, env=env, timeout=300))
    assert (seen["server"], seen["errors"], seen["read"]) == ("wks", [], "é\n[exit code 0]")
    assert seen["aborted"] and seen["progress"]["message"] == "exec is running"
    tools = {tool["name"]: tool for tool in seen["tools"]}
    assert tools["exec"]["inputSchema"]["required"] == ["command"]
    assert tools["diff"]["annotations"]["readOnlyHint"] and not tools["exec"]["annotations"]["readOnlyHint"]
    run = seen["created"].split()[1]
    assert f"wks apply {run}" in seen["destroyed"]
    assert not (wks.cwd / "new.txt").exists()
    wks("apply", run)
    assert (wks.cwd / "new.txt").read_text() == "é\n"


@on_ns
def test_exec(wks):
    mcp = McpClient(wks)
    run = mcp.create()
    late = mcp.begin("exec", command="echo so far; trap '' TERM; sleep 7001 & wait", timeout_seconds=1)
    assert mcp.fails("exec", command="echo a; echo b >&2; cat; exit 3") == "a\nb\n[exit code 3]"
    assert "not found" in mcp.fails("exec", command="--version")
    assert mcp.sh(r"printf 'a\377\0b\n'") == "a\ufffd\ufffdb\n"
    cut = mcp.sh("yes € | head -n 1000000 | tr -d '\n'; echo", max_output_bytes=100)
    assert cut == "€" * 16 + "\n[... 2999904 of 3000001 bytes cut ...]\n" + "€" * 16 + "\n"

    waiting = mcp.begin("exec", command="mkfifo /tmp/f; cat /tmp/f")
    mcp.sh("until [ -p /tmp/f ]; do sleep 0.01; done; echo met >/tmp/f")
    assert mcp.text(waiting).startswith("met\n")

    cancelled = mcp.begin("exec", command="trap '' TERM HUP; sleep 7002 & wait")
    wait_until(lambda: sleepers(7002), "the command")
    mcp.send(method="notifications/cancelled", params={"requestId": cancelled})
    wait_until(lambda: not sleepers(7002), "its end")

    assert "process 1 " in mcp("exec", command="echo one; cat /tmp/f; sleep 7003", background=True)
    wait_until(lambda: mcp("process_output", process=1) == "one\n[still running]", "its output")
    mcp.sh("echo two >/tmp/f")
    wait_until(lambda: sleepers(7003), "the process")
    assert mcp("process_stop", process=1) == "two\n[stopped]"
    mcp("exec", command="echo done; exit 4", background=True)
    assert mcp.fails("process_output", process=2, wait_seconds=200) == "done\n[exit code 4]"
    assert "no process 9" in mcp.fails("process_stop", process=9)
    assert "timed out after 1" in mcp.text(late, failed=True)
    wait_until(lambda: not sleepers(7001) and not sleepers(7003), "their end")

    mcp.sh("/bin/echo traced")
    mcp.close()
    assert cancelled not in [message.get("id") for message in mcp.heard]
    trace = events(wks, run)
    (call,) = [e for e in trace if e.get("summary") == "/bin/echo traced"]
    below = [e for e in trace if e.get("parent") == call["seq"]]
    assert [e["output"] for e in below if e["kind"] == "tool"] == ["traced\n[exit code 0]"]
    assert any(e["kind"] == "process" for e in below)
    assert "exec: /bin/echo traced" in wks("trace", run).out


@pytest.mark.slow_when_emulated
def test_a_kill_reaches_other_groups_and_sessions(wks):
    def count():
        return mcp.sh("cat /proc/[0-9]*/comm 2>/dev/null; true").split().count("sleep")

    mcp = McpClient(wks)
    mcp.create()
    mcp("exec", command="sleep 600", background=True)
    mcp.sh("setsid -f sleep 600 >/dev/null 2>&1")
    family = "timeout 600 sleep 600 & (timeout 600 sleep 600 &); setsid sh -c '(sleep 600 &); sleep 600; :' & wait"
    wait_until(lambda: count() == 2, "the bystanders", 240)
    call = mcp.begin("exec", command=family)
    wait_until(lambda: count() == 6, "the family", 240)
    mcp.send(method="notifications/cancelled", params={"requestId": call})
    wait_until(lambda: count() == 2, "the family's end")
    assert mcp("process_output", process=1) == "[still running]"
    mcp.close()


@on_ns
def test_a_write_is_whole_or_changes_nothing(wks):
    mcp = McpClient(wks, "-e", "PATH=/tmp/bin:/usr/bin:/bin")
    mcp.create()
    mcp.sh("echo old >a; echo old >b; ln b hard; echo old >locked; chmod 444 locked; ln -s later dangling")
    mcp("write_file", path="hard", content="new\n")
    mcp("write_file", path="dangling", content="made\n")
    assert mcp.sh("cat b later") == "new\nmade\n"
    assert "permission denied" in mcp.fails("write_file", path="locked", content="new")
    assert "not a regular file" in mcp.fails("write_file", path="folder/", content="new")
    assert "Input/output error" in mcp.fails("read_file", path="/proc/self/mem")

    mcp("write_file", path="/tmp/bin/cat", content='#!/bin/sh\nulimit -f 1; trap "" XFSZ; exec /bin/cat "$@"\n')
    mcp.sh("chmod +x /tmp/bin/cat")
    before = mcp("list_files")
    assert "File too large" in mcp.fails("edit_file", path="a", old_text="old", new_text="x" * 5000)
    assert "unchanged" in mcp.fails("write_file", path="new", content="x" * 5000)
    assert (mcp("read_file", path="a"), mcp("list_files")) == ("old\n", before)
    mcp.close()


@on_ns
def test_the_users_flags_and_rules_hold_in_forks_too(net, repo, tmp_path):
    wks = net.wks
    net.add_secret()
    net.configure(secrets=[], exclude=["kept.env"])
    repo.write(".env", "PORT=1\n")
    repo.write("kept.env", f"KEY={net.token}\n")
    assert "--repo" in wks("mcp", "--repo", tmp_path / "gone", status=None).err
    mcp = McpClient(wks, "--repo", os.fspath(repo), "--secret", "TOKEN", "--ask", "-e", "GIVEN=yes", cwd=tmp_path)
    for text in (f"URL=https://me:{net.token}@api.test\n", "TOKEN=older\n"):
        repo.write("app/.env.local", text)
        assert "app/.env.local holds a secret" in mcp.fails("create")
    repo.write(".gitignore", "*.local\n")
    run = mcp.create()
    assert mcp("read_file", path=".env") == "PORT=1\n"
    assert "no such file" in mcp.fails("read_file", path="kept.env")
    private = 'echo $GIVEN; curl -sS -H "Authorization: Bearer $TOKEN" https://api.test/private'
    for which in (run, mcp("fork").split()[1]):
        assert mcp.sh(private, sandbox=which) == "yes\nwelcome\n"
        asking = mcp.begin("exec", sandbox=which, command=f"curl -fsS http://{net.http}/")
        wait_until(lambda: which in wks("net", "waiting", "--json").out, "the question")
        wks("net", "allow", net.http, "--once", "--run", which)
        assert mcp.text(asking).startswith("ok")
    mcp("checkpoint", sandbox=run)
    wks("net", "block", run)
    mcp("rollback", sandbox=run)
    for which in (run, mcp("fork", sandbox=run).split()[1]):
        assert "welcome" not in mcp.text(mcp.begin("exec", sandbox=which, command=private), failed=None)
    mcp.close()
    assert net.token not in json.dumps(mcp.heard)


@on_ns
def test_limits_of_calls_processes_and_files(wks):
    mcp = McpClient(wks)
    mcp.create()
    mcp.sh("head -c 8388607 /dev/zero >big; printf x >>big; echo big >.gitignore")
    mcp("edit_file", path="big", old_text="x", new_text="y")
    assert "limit of 8" in mcp.fails("edit_file", path="big", old_text="y", new_text="yy")
    mcp.sh("echo >>big")
    assert "limit of 8" in mcp.fails("edit_file", path="big", old_text="y", new_text="")
    for _ in range(32):
        mcp("exec", command="exec sleep 600", background=True)
    assert "32 background processes" in mcp.fails("exec", command="true", background=True)
    mcp("process_stop", process=1)
    assert "process 33 " in mcp("exec", command="true", background=True)
    calls = [mcp.begin("process_output", process=2, wait_seconds=600) for _ in range(65)]
    assert "64 calls" in mcp.reply(calls[-1])["error"]["message"]
    assert mcp.reply(mcp.request("ping"))["result"] == {}
    mcp.close()


@on_ns
@pytest.mark.slow
def test_limits_of_checkpoints_and_sandboxes(wks):
    mcp = McpClient(wks)
    run = mcp.create()
    for _ in range(64):
        mcp("checkpoint")
    assert "64 checkpoints" in mcp.fails("checkpoint")
    mcp("checkpoint", name="7")
    others = [mcp.create() for _ in range(15)]
    assert "16 sandboxes" in mcp.fails("create") and "16 sandboxes" in mcp.fails("fork", sandbox=run)
    mcp("destroy", sandbox=others[0])
    mcp.create()
    mcp.close()
    assert_nothing_left(wks)


@on_ns
def test_files(wks):
    mcp = McpClient(wks)
    run = mcp.create()
    odd = "-d/$(x) 'é'\".txt"
    mcp("write_file", path=odd, content="one\ntwo\naaa\nlast")
    assert mcp("read_file", path=odd) == "one\ntwo\naaa\nlast"
    assert mcp("read_file", path=odd, start_line=2, line_count=1) == "two\n[more follows: go on with start_line 3]"
    assert mcp("read_file", path=odd, byte_offset=1, max_bytes=2) == "ne\n[more follows: go on with byte_offset 3]"
    assert "line 1 is cut" in mcp("read_file", path=odd, max_bytes=2)
    assert "fewer lines" in mcp("read_file", path=odd, start_line=9)
    assert "more than once" in mcp.fails("edit_file", path=odd, old_text="aa", new_text="")
    assert "is not in" in mcp.fails("edit_file", path=odd, old_text="three", new_text="")
    mcp.sh("chmod 750 ./-d/*; ln -s ./-d/* link; mkfifo pipe; echo '*.bin' >.gitignore")
    for edit in [mcp.begin("edit_file", path="link", old_text=old, new_text=old.upper()) for old in ("one", "two")]:
        mcp.text(edit)
    assert "4 places" in mcp("edit_file", path=odd, old_text="a", new_text="b", replace_all=True)
    assert mcp.sh("cat ./-d/*; stat -c %a ./-d/*") == "ONE\nTWO\nbbb\nlbst750\n"
    assert mcp("list_files", depth=2) == f".git/\n.gitignore\n-d/\n{odd}\nREADME.md\nlink@\npipe\n"

    data = base64.b64encode(os.urandom(1 << 20)).decode()
    mcp("write_file", path="out/a.bin", content=data, base64=True)
    assert mcp("read_file", path="out/a.bin", base64=True, max_bytes=1 << 20) == data
    assert "base64" in mcp.fails("read_file", path="out/a.bin", byte_offset=0)
    assert "not base64" in mcp.fails("write_file", path="out/a.bin", content="!", base64=True)
    assert "limit" in mcp.fails("write_file", path="out/a.bin", content="x" * (9 << 20))
    assert "no such file" in mcp.fails("read_file", path="gone")
    assert "not a regular file" in mcp.fails("read_file", path="pipe")
    assert "not a regular file" in mcp.fails("write_file", path="out", content=data)
    mcp("write_file", path="empty", content="")
    assert mcp("read_file", path="empty") == "[the file is empty]"

    assert "+ONE" in mcp("diff", path="-d") and "link" not in mcp("diff", path="-d")
    assert "published 1 file" in mcp("publish_artifact", path="out/*.bin")
    assert "no file matches" in mcp.fails("publish_artifact", path="nothing")
    mcp.sh("rm -r out")
    mcp("destroy")
    assert "was destroyed" in mcp.fails("exec", sandbox=run, command="true")
    assert "4 files changed" in mcp("diff", sandbox=run, stat=True)
    assert "out/a.bin" in wks("artifacts", run).out
    assert not [e for e in events(wks, run) if e["kind"] == "output" and "last" in str(e)]
    assert_nothing_left(wks)


@on_ns
def test_guards(net, repo, tmp_path):
    wks = net.wks
    net.add_secret()
    repo.write(".env", f"TOKEN={net.token}\n")
    repo.write(".gitignore", ".env\n")
    (tmp_path / "host.txt").write_text("the host's")
    users = wks("run", "--keep", "-d", "--", "true").out.strip()
    mcp = McpClient(wks, "--include", ".env", "-e", "GIVEN=yes", "--allow", net.http, env={"HOST_ONLY": "hidden"})
    for name in ("allow", "secret", "env", "isolation", "repo", "recipe"):
        assert "only the user" in mcp.fails("create", **{name: "x"})
    run = mcp.create()
    for other in (users, "last", run[:4], "--help"):
        assert "that this server made" in mcp.fails("destroy", sandbox=other)
    variables = mcp.sh("env")
    assert "GIVEN=yes" in variables and "TOKEN=" in variables and "hidden" not in variables
    mcp.sh(f"curl -sS http://{net.http}/")
    mcp.fails("exec", command=f"curl -fsS --cacert ca.pem https://{net.https}/")
    mcp("read_file", path=".env")
    mcp.sh("rm .gitignore; echo >>.env")
    mcp("diff")
    assert net.token not in json.dumps(mcp.heard)

    assert "no such file" in mcp.fails("read_file", path=str(tmp_path / "host.txt"))
    mcp.text(mcp.begin("write_file", path=str(tmp_path / "host.txt"), content="changed"), failed=None)
    assert mcp("diff", path=f"--output={tmp_path.name}") == "[no changes]"
    assert not (repo / tmp_path.name).exists()
    for path in (str(tmp_path / "host.txt"), "../host.txt"):
        assert "relative" in mcp.fails("diff", path=path)
        assert "relative" in mcp.fails("publish_artifact", path=path)
    for tool, key in (("checkpoint", "name"), ("rollback", "checkpoint"), ("fork", "checkpoint")):
        assert "cannot name" in mcp.fails(tool, **{key: f"../../{users}/sandbox"})
    assert (tmp_path / "host.txt").read_text() == "the host's"

    mcp("checkpoint")
    wks("stop", run)
    assert "the user has stopped" in mcp.fails("exec", command="true")
    assert "the user has stopped" in mcp.fails("rollback")
    config = {"initializeCommand": f"touch {tmp_path}/ran", "customizations": {"wks": {"allow": [net.https]}}}
    repo.write(".devcontainer.json", json.dumps(config))
    assert "wks trust" in mcp.fails("create")
    assert not (tmp_path / "ran").exists()
    mcp.close()
    wks("exec", users, "--", "true")


@pytest.mark.slow_when_emulated
def test_checkpoints_pauses_and_deaths(wks):
    mcp = McpClient(wks)
    run = mcp.create()
    assert "it has: none" in mcp.fails("rollback")
    mcp.sh("echo 1 >a; echo 1 >/tmp/b")
    mcp("exec", command="sleep 600", background=True)
    assert mcp("checkpoint") == "checkpoint '1' saved"
    mcp.sh("echo 2 >a")
    fork = mcp("fork").split()[1]
    assert fork in mcp.fails("exec", command="true")
    mcp("rollback", sandbox=run)
    assert [mcp.sh("cat a", sandbox=which) for which in (run, fork)] == ["1\n", "2\n"]
    mcp("destroy", sandbox=fork)
    assert "rolled back" in mcp.fails("process_output", process=1, wait_seconds=200)
    wks("pause", run)
    assert [mcp.text(call) for call in [mcp.begin("read_file", path="a") for _ in range(3)]] == ["1\n"] * 3

    for part in ("is_supervisor", "is_sandbox"):
        running = mcp.begin("exec", command="echo lost >a; sleep 600")
        wait_until(lambda: mcp("read_file", path="a") == "lost\n", "the command", 240)
        victim = next(p for p in processes() if getattr(p, part))
        os.kill(victim.pid, signal.SIGKILL)
        wait_until(lambda: not victim.alive(), "its death")
        assert "has died; rollback" in mcp.text(running, failed=True)
        assert "has died; rollback" in mcp.fails("exec", command="true")
        assert "has died; rollback" in mcp.text(mcp.begin("diff"), failed=None)
        mcp("rollback")
        assert mcp.sh("cat a /tmp/b") == "1\n1\n"
    mcp.close()
    assert "+1" in wks("diff", run).out and "+2" in wks("diff", fork).out
    assert [e["name"] for e in events(wks, run) if e["kind"] == "tool" and "name" in e].count("rollback") == 4
    assert not (wks.home / "cache/kept" / run).exists()


@on_ns
@pytest.mark.parametrize("ending", [None, signal.SIGTERM])
def test_the_end_saves_changes_and_leaves_nothing(wks, ending):
    mcp = McpClient(wks)
    run = mcp.create()
    mcp("exec", command="sleep 7004", background=True)
    mcp.begin("exec", command="echo saved >a; sleep 7004")
    wait_until(lambda: len(sleepers(7004)) == 2, "both commands")
    mcp.begin("create")
    if ending:
        mcp.process.send_signal(ending)
        mcp.process.wait(240)
    mcp.close()
    assert "+saved" in wks("diff", run).out
    assert_nothing_left(wks)


@on_ns
@pytest.mark.slow
def test_a_first_build_reports_its_steps(fresh_wks, repo):
    repo.write(".devcontainer.json", json.dumps({"postCreateCommand": "sleep 7005"}))
    mcp = McpClient(fresh_wks)
    call = mcp.request("tools/call", name="create", _meta={"progressToken": "t"})
    wait_until(lambda: "postCreateCommand" in mcp.hear()["params"]["message"], "the step", 240)
    wait_until(lambda: sleepers(7005), "the set-up")
    mcp.send(method="notifications/cancelled", params={"requestId": call})
    assert_nothing_left(fresh_wks)
    mcp.close()


@on_ns
@pytest.mark.slow
def test_create_takes_a_warm_sandbox(wks):
    wks.env["WKS_POOL"] = "1"
    wks("pool", "warm")
    mcp = McpClient(wks)
    run = mcp.create()
    assert mcp.sh("echo hello") == "hello\n"
    mcp.close()
    assert [r["start"] for r in wks("ls", "--json").json() if r["id"] == run] == ["warm"]
    wks("daemon", "stop")


@on_ns
@pytest.mark.slow
def test_database_diff(wks, repo):
    with closing(sqlite3.connect(repo / "app.db")) as db:
        db.executescript("CREATE TABLE t (id INTEGER PRIMARY KEY, v)")
    services(repo, sqlite={"path": "app.db"})
    mcp = McpClient(wks)
    mcp.create()
    mcp.sh("""sqlite3 app.db "INSERT INTO t VALUES (1, 'new row')" """)
    assert "new row" in mcp("db_diff")
    assert "INSERT" in mcp("db_diff", sql=True, service="sqlite")
    assert "--json" in mcp.fails("db_diff", service="--json")
    mcp.close()
