"""A scripted model server on loopback: Anthropic Messages, OpenAI Responses and Chat Completions, and Gemini.

    with mock_models(Shell("echo hi > a.txt"), "All done.") as models:
        wks("run", *models.flags, "--", "curl", "-d", '{"messages":[]}', f"{models.url}/v1/messages")

Each model request takes the next turn of the script, and "done" when there is none. What a CLI asks on the
side, such as a title, takes none.
"""

import base64
import contextlib
import gzip
import hashlib
import json
import ssl
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Iterator, Optional, Union

from .servers import WEBSOCKET_GUID, Certificates, serving

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 10  # of every reply; the first includes the second
SIDE_ANSWER = json.dumps(
    {"reasoning": "", "next_speaker": "user", "model_choice": "flash", "complexity_score": 1, "title": "Test"}
    | {"complexity_reasoning": ""}
)
ROUTES = {
    "/messages": "anthropic",
    "/responses": "responses",
    "/chat/completions": "chat",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
}


@dataclass(frozen=True)
class Shell:
    """A call of the shell tool that the API's own CLI has."""

    command: str


@dataclass(frozen=True)
class Call:
    """A call of any tool. With text as its input, it is a custom tool of the Responses API."""

    name: str
    input: Union[dict, str]


Turn = Union[str, Shell, Call]


@dataclass(frozen=True)
class Request:
    api: Optional[str]  # None if it is no model request
    path: str
    headers: dict[str, str]  # with names in lower case
    body: Any  # parsed, or the bytes if they are not JSON

    @property
    def key(self) -> Optional[str]:
        given = (self.headers.get(name) for name in ("x-api-key", "x-goog-api-key", "authorization"))
        return next((key.removeprefix("Bearer ") for key in given if key), None)


def shell_call(api: str, command: str) -> Call:
    if api == "responses":
        return Call("exec_command", {"cmd": command})
    return Call({"anthropic": "Bash", "chat": "shell", "gemini": "run_shell_command"}[api], {"command": command})


def halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]]


# Each of the next four gives a reply twice: whole, and as the events of a stream.
def anthropic(turn, number):
    usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "mock"}
    if isinstance(turn, str):
        block, empty, stop = {"type": "text", "text": turn}, {"text": ""}, "end_turn"
        deltas = [{"type": "text_delta", "text": half} for half in halves(turn)]
    else:
        block = {"type": "tool_use", "id": f"call_{number}", "name": turn.name, "input": turn.input}
        empty, stop = {"input": {}}, "tool_use"
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(json.dumps(turn.input))]
    spent = {"output_tokens": OUTPUT_TOKENS}
    return message | {"content": [block], "stop_reason": stop, "usage": usage | spent}, [
        {"type": "message_start", "message": message | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": spent},
        {"type": "message_stop"},
    ]


def responses(turn, number):
    deltas = []
    if isinstance(turn, str):
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
        deltas = [{"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}}]
        deltas += [{"type": "response.output_text.delta", "output_index": 0, "delta": h} for h in halves(turn)]
        item["content"] = [{"type": "output_text", "text": turn}]
    elif isinstance(turn.input, str):
        item = {"type": "custom_tool_call", "call_id": f"call_{number}", "name": turn.name, "input": turn.input}
    else:
        item = {"type": "function_call", "call_id": f"call_{number}", "name": turn.name}
        item["arguments"] = json.dumps(turn.input)
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage |= {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS, "input_tokens_details": {"cached_tokens": CACHED_TOKENS}}
    whole = {"id": f"resp_{number}", "object": "response", "status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": {"id": whole["id"]}},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def chat(turn, number):
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED_TOKENS}
    if isinstance(turn, str):
        message, stop, deltas = {"content": turn}, "stop", [{"content": half} for half in halves(turn)]
    else:
        arguments = json.dumps(turn.input)
        call = {"id": f"call_{number}", "type": "function", "function": {"name": turn.name, "arguments": arguments}}
        message, stop = {"content": None, "tool_calls": [call]}, "tool_calls"
        pieces = [call | {"function": {"name": turn.name, "arguments": ""}}]
        pieces += [{"function": {"arguments": half}} for half in halves(arguments)]
        deltas = [{"tool_calls": [piece | {"index": 0}]} for piece in pieces]
    choice = {"index": 0, "message": message | {"role": "assistant"}, "finish_reason": stop}
    return {"choices": [choice], "usage": usage}, [
        *({"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}]},
        {"choices": [], "usage": usage},
        "[DONE]",
    ]


def gemini(turn, number):
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    usage |= {"cachedContentTokenCount": CACHED_TOKENS, "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS}

    def piece(part, **more):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **more}], "usageMetadata": usage}

    if not isinstance(turn, str):
        call = {"id": f"call_{number}", "name": turn.name, "args": turn.input}
        whole = piece({"functionCall": call}, finishReason="STOP")
        return whole, [whole]
    first, second = halves(turn)
    events = [piece({"text": first}), piece({"text": second}, finishReason="STOP")]
    return piece({"text": turn}, finishReason="STOP"), events


REPLIES = {"anthropic": anthropic, "responses": responses, "chat": chat, "gemini": gemini}


def is_aside(request: Request) -> bool:
    if request.api == "gemini":
        return request.body.get("generationConfig", {}).get("responseMimeType") == "application/json"
    return request.headers.get("user-agent", "").startswith("claude-cli") and not request.body.get("tools")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def read_body(self) -> bytes:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"] and (piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]):
            body += piece
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def note(self, body) -> Request:
        with contextlib.suppress(ValueError):
            body = json.loads(body)
        path = self.path.partition("?")[0]
        api = next((api for end, api in ROUTES.items() if path.endswith(end) and isinstance(body, dict)), None)
        request = Request(api, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.seen.append(request)
        return request

    def head(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, status, value):
        body, coding = json.dumps(value).encode(), {}
        if self.server.gzip:
            body, coding = gzip.compress(body), {"Content_Encoding": "gzip"}
        self.head(status, Content_Type="application/json", Content_Length=len(body), **coding)
        self.wfile.write(body * (self.command != "HEAD"))

    def stream(self, events):
        self.head(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        for event in events:
            if event is events[-1]:
                self.server.may_finish.wait(200)
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def answer(self):
        request = self.note(self.read_body())
        if request.key in self.server.refused:
            return self.reply(401, {})
        if self.headers["Upgrade"]:
            return self.converse() if self.server.websocket else self.reply(426, {})
        if "count_tokens" in self.path or ":countTokens" in self.path:
            return self.reply(200, {"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
        if not request.api:
            return self.reply(404, {"error": {"type": "not_found_error", "message": "no such route"}})
        whole, events = self.server.take(request)
        if request.body.get("stream") or "alt=sse" in self.path:
            self.stream(events)
        else:
            self.reply(200, events if ":stream" in self.path else whole)

    do_GET = do_HEAD = do_POST = answer

    def messages(self) -> Iterator[bytes]:
        message = b""
        while len(head := self.rfile.read(2)) == 2 and head[0] & 15 != 8:
            size = head[1] & 127
            if size > 125:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            key = self.rfile.read(4)
            payload = bytes(byte ^ key[i % 4] for i, byte in enumerate(self.rfile.read(size)))
            if not head[0] & 8:
                message += payload
                if head[0] & 128:
                    yield message
                    message = b""

    def converse(self):
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        accept = base64.b64encode(digest).decode()
        self.head(101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=accept)
        self.close_connection = True
        for message in self.messages():
            request = self.note(message)
            if request.body.get("generate") is False:
                events = [{"type": f"response.{e}", "response": {"id": "resp_warm"}} for e in ("created", "completed")]
            else:
                events = self.server.take(request)[1]
            for data in (json.dumps(event).encode() for event in events):
                size = bytes([len(data)]) if len(data) < 126 else struct.pack(">BH", 126, len(data))
                self.wfile.write(b"\x81" + size + data)


class Models(ThreadingHTTPServer):
    """`url` is the server as a sandbox names it, `flags` allow that, and `local_url` is for the host."""

    def __init__(self, tls: Optional[Certificates] = None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        scheme = "https" if tls else "http"
        self.port = self.server_address[1]
        self.url = f"{scheme}://host.wks.internal:{self.port}"
        self.local_url = f"{scheme}://127.0.0.1:{self.port}"
        self.flags = ("--allow", f"localhost:{self.port}")
        self.websocket = False  # whether an upgrade is taken, or gets 426
        self.refused: set[str] = set()  # keys that get 401
        self.gzip = False  # for replies that are not streamed
        self.may_finish = threading.Event()  # while it is clear, a stream lacks its last event
        self.may_finish.set()
        self.lock = threading.Lock()
        self.script()

    def script(self, *turns: Turn) -> None:
        """Starts afresh."""
        self.turns, self.taken = turns, 0
        self.seen: list[Request] = []

    @property
    def requests(self) -> list[Request]:
        return [request for request in self.seen if request.api and not is_aside(request)]

    @property
    def keys(self) -> set[str]:
        return {request.key for request in self.seen if request.key}

    def take(self, request: Request):
        if is_aside(request):
            return REPLIES[request.api](SIDE_ANSWER, 0)
        with self.lock:
            number = self.taken = self.taken + 1
        turn = self.turns[number - 1] if number <= len(self.turns) else "done"
        return REPLIES[request.api](shell_call(request.api, turn.command) if isinstance(turn, Shell) else turn, number)


@contextlib.contextmanager
def mock_models(*turns: Turn, tls: Optional[Certificates] = None) -> Iterator[Models]:
    with serving(Models(tls)) as models:
        models.script(*turns)
        yield models
