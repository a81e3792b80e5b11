"""The proxy records model traffic with no help from the program that sends it. Here curl plays the agent."""

import gzip
import json
import sqlite3
import struct
import subprocess
import zlib
from contextlib import closing

import pytest
from support import wait_until
from support.models import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, Call, Shell, mock_models
from support.network import Shell as Sandbox
from support.servers import CA_NAME, program

pytestmark = pytest.mark.tiers("ns")

ASK = {"role": "user", "content": "list it"}
# For each API: the path, the member with the conversation, a prompt, and a call with its result.
APIS = {
    "anthropic": (
        *("/v1/messages", "messages", ASK),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "call_1", "name": "Bash", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "a.txt"}]},
    ),
    "responses": (
        *("/v1/responses", "input", ASK),
        {"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_1", "output": [{"type": "input_text", "text": "a.txt"}]},
    ),
    "chat": (
        *("/v1/chat/completions", "messages", ASK),
        {"role": "assistant", "tool_calls": [{"id": "call_1"}]},
        {"role": "tool", "tool_call_id": "call_1", "content": "a.txt"},
    ),
    "gemini": (
        *("/v1beta/models/m1:generateContent", "contents", {"role": "user", "parts": [{"text": "list it"}]}),
        {"role": "model", "parts": [{"functionCall": {"name": "run_shell_command"}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "run_shell_command", "response": {"output": "a.txt"}}}]},
    ),
}
HELLO = json.dumps({"model": "m1", "stream": True, "messages": [ASK]})


def events(wks, name):
    """The latest run's model and tool events of this name. Each has its data as `data`."""
    with closing(sqlite3.connect(f"file:{wks.home / 'state/wks.db'}?mode=ro", uri=True)) as db:
        rows = db.execute(
            "SELECT fields, data FROM event WHERE kind IN ('model', 'tool') ORDER BY seq"
        ).fetchall()
    found = [json.loads(fields) | {"data": data or b""} for fields, data in rows]
    return [event for event in found if name in (None, event["event"])]


def said(wks, turn):
    return "".join(event["text"] for event in events(wks, "text") if event["turn"] == turn)


def post(url, body):
    return f"curl -sSf --data-binary '{body}' '{url}'\n"


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", APIS)
def test_records_a_turn_with_a_tool_call(wks, models, api, streamed):
    path, member, *items = APIS[api]
    if api == "gemini" and streamed:
        path = path.replace(":generate", ":streamGenerate") + "?alt=sse"
    models.script(Shell("ls -l"), "Só one file.")
    models.gzip = True
    rest = {} if api == "gemini" else {"model": "m1", "stream": streamed}
    wks.sh("".join(post(models.url + path, json.dumps(rest | {member: items[:n]})) for n in (1, 3)), *models.flags)

    first, second = events(wks, "request")
    assert [first[key] for key in ("turn", "api", "model", "prompt")] == [1, api, "m1", "list it"]
    assert first["path"] == path.partition("?")[0]
    assert second["turn"] == 2 and "prompt" not in second
    assert b"list it" in first["data"] and b"list it" not in second["data"] and b"a.txt" in second["data"]
    (call,), (result,) = events(wks, "call"), events(wks, "result")
    assert (call["turn"], call["id"], call["summary"]) == (1, "call_1", "ls -l")
    assert list(call["input"].values()) == ["ls -l"]
    assert (result["id"], result["output"], result["error"]) == ("call_1", "a.txt", False)
    assert said(wks, 2) == "Só one file."
    replies = events(wks, "reply")
    counts = [(r["status"], r["input_tokens"], r["cached_tokens"], r["output_tokens"]) for r in replies]
    assert counts == [(200, INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS)] * 2
    assert all(0 <= r["first_token"] <= r["duration"] and r["stop"] != "cut" for r in replies)
    assert not any("estimated" in r for r in replies)


def test_the_tokens_of_a_cut_stream_are_estimated(wks, models):
    models.script(Shell("x" * 4000))
    models.may_finish.clear()
    body = json.dumps({"model": "m1", "stream": True, "input": [ASK]})
    script = f"""mkfifo /tmp/reply; curl -sN -d '{body}' {models.url}/v1/responses >/tmp/reply &
        exec </tmp/reply; grep -q 'output_item.done.*xxx'; kill $!; wait"""
    wks.sh(script, *models.flags)
    models.may_finish.set()
    (reply,) = events(wks, "reply")
    assert (reply["stop"], reply["estimated"], reply["input_tokens"]) == ("cut", True, (len(body) + 3) // 4)
    assert 1000 <= reply["output_tokens"] < 1010


def test_text_is_recorded_while_it_streams(wks, models):
    models.script("first half, second half")
    models.may_finish.clear()
    sandbox = Sandbox(wks, *models.flags)
    sandbox.begin(post(f"{models.url}/v1/messages", HELLO))
    wait_until(lambda: said(wks, 1) == "first half, second half", "the text")
    assert not events(wks, "reply")
    models.may_finish.set()
    assert "message_stop" in sandbox.wait()
    sandbox.end()
    assert events(wks, "reply")[0]["stop"] == "end_turn"


def test_reads_compressed_requests_and_asks_for_no_brotli(wks, repo, models):
    def body(word):
        return json.dumps({"input": word + " " * 300_000}).encode()

    zstd = subprocess.run([program("zstd")], input=body("zstd"), capture_output=True, check=True).stdout
    packed = {"gzip": gzip.compress(body("gzip")), "deflate": zlib.compress(body("deflate")), "zstd": zstd}
    for coding, data in packed.items():
        repo.write(coding, data)
    wks.sh(
        f"""for c in {' '.join(packed)}; do
            curl -sS -H "Content-Encoding: $c" -H 'Accept-Encoding: br, gzip;q=0.5' --data-binary @$c \\
                {models.url}/v1/responses
        done""",
        *models.flags,
    )
    assert [event["prompt"].strip() for event in events(wks, "request")] == list(packed)
    assert models.seen[-1].body == zstd
    assert {request.headers["accept-encoding"] for request in models.seen} == {"gzip;q=0.5"}


def test_reads_responses_over_a_websocket(wks, repo, models):
    models.websocket = True
    models.script(Call("exec", "text(await tools.ls())"), "Seen.")
    output = {"type": "custom_tool_call_output", "call_id": "call_1", "output": "a.txt"}
    messages = [
        {"generate": False, "instructions": "be brief", "input": []},
        {"previous_response_id": "resp_warm", "input": [ASK]},
        {"previous_response_id": "resp_1", "input": [output]},
    ]
    for number, message in enumerate(messages):
        data = json.dumps({"type": "response.create", "model": "m1"} | message).encode().ljust(200)
        repo.write(f"frame{number}", struct.pack(">BBH", 0x81, 0xFE, 200) + b"\1" * 4 + bytes(b ^ 1 for b in data))
    script = f"""
        exec 3<>/dev/tcp/host.wks.internal/{models.port}
        printf '%s\\r\\n' 'GET /v1/responses HTTP/1.1' 'Host: host.wks.internal' 'Connection: Upgrade' \\
            'Upgrade: websocket' 'Sec-WebSocket-Key: a2V5' '' >&3
        while read -r line <&3 && [ ${{#line}} -gt 1 ]; do :; done
        for frame in frame?; do
            cat $frame >&3
            while read -r -d '"' word <&3 && [ "$word" != response.completed ]; do :; done
        done"""
    wks("run", *models.flags, "--", "env", "LC_ALL=C", "bash", "-ec", script)
    first, _ = events(wks, "request")
    assert json.loads(first["data"]) == {"model": "m1", "instructions": "be brief", "input": [ASK]}
    assert events(wks, "call")[0]["input"] == "text(await tools.ls())"
    assert events(wks, "result")[0]["output"] == "a.txt"
    assert said(wks, 2) == "Seen."
    assert b"event: response.completed\ndata: {" in events(wks, "reply")[1]["data"]


def test_what_is_not_understood_passes_unharmed(wks, repo, net):
    bodies = [b'{"messages": [{"role": "user"', b'{"messages": ["a chat room"]}', b"\xff\0" * 100_000, b"[" * 9999]
    bodies.append(HELLO.encode())
    for number, body in enumerate(bodies):
        repo.write(f"body{number}", body)
    script = f"for body in body?; do curl -sSf --data-binary @$body http://{net.http}/v1/messages; done"
    assert wks.sh(script, "--allow", net.http).out == "ok" * len(bodies)
    assert [request.body for request in net.app.seen] == bodies
    assert [event["event"] for event in events(wks, None)] == ["request", "reply"]


def test_ends_tls_for_a_base_url_with_no_secret(wks, net):
    with mock_models("Hello.", tls=net.servers.tls) as models:
        net.route("other.test")
        net.configure(routes=net.settings["routes"] | {"api.test:443": f"127.0.0.1:{models.port}"})
        sandbox = net.shell(env={"ANTHROPIC_BASE_URL": "https://api.test"})
        assert sandbox.curl(f"-d '{HELLO}' https://api.test/v1/messages").status == 200
        assert CA_NAME in sandbox.curl("--cacert ca.pem https://other.test/").issuer
        sandbox.end()
    assert said(wks, 1) == "Hello."


def test_no_secret_is_recorded(wks, repo, net, models):
    """The reply spells it out over two events, so that the proxy's own mask does not see it."""
    net.add_secret()
    models.script(net.token, Shell(net.token), "clean")
    escaped = "".join(f"\\u{ord(c):04x}" for c in net.token)
    repo.write("body", HELLO.replace("list it", f"{net.token} {escaped}"))
    wks.sh(f"curl -sSf -d @body {models.url}/v1/messages?key={net.token}\n" * 3, *models.flags)
    blank = "*" * len(net.token)
    assert events(wks, "request")[0]["prompt"] == f"{blank} {blank}"
    assert said(wks, 1) == events(wks, "call")[0]["summary"] == blank
    assert [bool(reply["data"]) for reply in events(wks, "reply")] == [False, False, True]
    assert net.token[-12:] not in repr(events(wks, None))
