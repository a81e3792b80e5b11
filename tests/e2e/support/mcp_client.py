"""A client of `wks mcp` that shows the wire."""

import json
import queue
import subprocess
import threading
from typing import Any, Optional

from .wks import TIMEOUT, Wks


class McpClient:
    """`heard` has every line of stdout so far, each of which must be JSON-RPC."""

    def __init__(self, wks: Wks, *flags: str, **options: Any):
        self.process = wks.start("mcp", *flags, stdin=subprocess.PIPE, **options)
        self.heard: list[dict[str, Any]] = []
        self._lines: queue.Queue[bytes] = queue.Queue()
        self._last_id = 0
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(b"")

    def write(self, data: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, **message: Any) -> None:
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def next_line(self) -> Any:
        return json.loads(self._lines.get(timeout=TIMEOUT).decode())

    def hear(self) -> dict[str, Any]:
        self.heard.append(self.next_line())
        assert self.heard[-1]["jsonrpc"] == "2.0"
        return self.heard[-1]

    def request(self, method: str, **params: Any) -> int:
        self._last_id += 1
        self.send(id=self._last_id, method=method, params=params)
        return self._last_id

    def reply(self, number: int) -> dict[str, Any]:
        found = next((message for message in reversed(self.heard) if message.get("id") == number), {})
        while found.get("id") != number:
            found = self.hear()
        return found

    def begin(self, tool: str, /, **arguments: Any) -> int:
        return self.request("tools/call", name=tool, arguments=arguments)

    def text(self, number: int, failed: Optional[bool] = False) -> str:
        result = self.reply(number)["result"]
        assert failed in (None, result["isError"]), result
        return str(result["content"][0]["text"])

    def __call__(self, tool: str, /, **arguments: Any) -> str:
        return self.text(self.begin(tool, **arguments))

    def fails(self, tool: str, /, **arguments: Any) -> str:
        return self.text(self.begin(tool, **arguments), failed=True)

    def create(self) -> str:
        return self("create").split()[1]

    def sh(self, command: str, **arguments: Any) -> str:
        return self("exec", command=command, **arguments).removesuffix("[exit code 0]")

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        assert self.process.wait(TIMEOUT) == 0
