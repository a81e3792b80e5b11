"""The proxy with no sandbox (tests/support/proxy_driver.c), and raw ends for both of its sides."""

import contextlib
import json
import queue
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator, Optional, Sequence

PATIENCE = 20


@dataclass
class Message:
    line: str
    headers: dict[str, str]  # with names in lower case
    body: bytes = b""
    trailers: dict[str, str] = field(default_factory=dict)

    @property
    def status(self) -> int:
        return int(self.line.split()[1])


class Peer:
    """One end of a connection, which sends exactly the bytes that it is given."""

    def __init__(self, sock: socket.socket):
        self.sock = sock
        self.file = sock.makefile("rb")
        self.read = self.file.read
        sock.settimeout(PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, data) -> "Peer":
        self.sock.sendall(data.encode() if isinstance(data, str) else data)
        return self

    def send_chunk(self, data: bytes) -> None:
        self.send(b"%x\r\n%s\r\n" % (len(data), data))

    def respond(self, body: bytes = b"ok", extra: str = "", status: int = 200) -> None:
        self.send(f"HTTP/1.1 {status} Fine\r\n{extra}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    def line(self) -> str:
        if not (line := self.file.readline()):
            raise EOFError
        return line.decode("latin-1").rstrip("\r\n")

    def fields(self) -> dict[str, str]:
        pairs = (line.partition(":") for line in iter(self.line, ""))
        return {name.lower(): value.strip() for name, _, value in pairs}

    def head(self) -> Message:
        return Message(self.line(), self.fields())

    def chunk(self) -> bytes:
        size = int(self.line(), 16)
        return self.read(size + 2)[:size] if size else b""

    def content(self, message: Message) -> Iterator[bytes]:
        if "transfer-encoding" in message.headers:
            yield from iter(self.chunk, b"")
            message.trailers = self.fields()
        left = int(message.headers.get("content-length", 0))
        while left:
            if not (piece := self.read(min(left, 1 << 20))):
                raise EOFError
            left -= len(piece)
            yield piece

    def message(self, head: Optional[Message] = None) -> Message:
        message = head or self.head()
        message.body = b"".join(self.content(message))
        return message

    def close(self) -> None:
        self.file.close()
        self.sock.close()


class Server:
    """Runs `serve` on a thread for each connection. With no `serve`, the test takes them with accept()."""

    def __init__(self, serve: Optional[Callable[[Peer], None]], tls=None, address: str = "127.0.0.1"):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.listener = socket.create_server((address, 0), family=family, backlog=2048)
        self.port = self.listener.getsockname()[1]
        self.connections = 0
        self.names: list[str] = []
        self._peers: queue.Queue = queue.Queue()
        self._serve = serve
        self._context = tls and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if tls:
            self._context.load_cert_chain(tls.certificate, tls.key)
            self._context.sni_callback = lambda _, name, __: self.names.append(name)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                sock = self.listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._run, args=(sock,), daemon=True).start()

    def _run(self, sock: socket.socket) -> None:
        with contextlib.suppress(OSError, EOFError):
            peer = Peer(self._context.wrap_socket(sock, server_side=True) if self._context else sock)
            if not self._serve:
                return self._peers.put(peer)
            with contextlib.closing(peer):
                self._serve(peer)

    def accept(self) -> Peer:
        return self._peers.get(timeout=PATIENCE)

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Driver:
    def __init__(self, command: Sequence[Any], env: dict[str, str], authority: Path):
        self.authority = authority
        command = [*map(str, command), f"--authority={authority}"]
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        first = json.loads(self.process.stdout.readline())
        self.ports = first["ports"]
        self.placeholders = dict(line.split("=", 1) for line in first["env"])
        self._lines: dict[str, queue.Queue] = {key: queue.Queue() for key in ("host", "asking", "result")}
        threading.Thread(target=self._sort_lines, daemon=True).start()

    def _sort_lines(self) -> None:
        for line in map(json.loads, self.process.stdout):
            self._lines[next(iter(line))].put(line)

    def event(self) -> dict[str, Any]:
        return self._lines["host"].get(timeout=PATIENCE)

    def asking(self) -> str:
        return self._lines["asking"].get(timeout=PATIENCE)["asking"]

    def tell(self, command: str) -> Any:
        print(command, file=self.process.stdin, flush=True)
        return self._lines["result"].get(timeout=PATIENCE)["result"]

    def _socket(self, place: Optional[str]) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.ports[place or next(iter(self.ports))]), PATIENCE)

    def plain(self, place: Optional[str] = None) -> Peer:
        return Peer(self._socket(place))

    def tls(self, name="api.test", trust=None, alpn=("h2", "http/1.1"), over: Optional[Peer] = None) -> Peer:
        """Trusts only the local authority, unless told another."""
        context = ssl.create_default_context(cafile=trust or self.authority)
        context.check_hostname = bool(name)
        context.set_alpn_protocols(alpn)
        return Peer(context.wrap_socket(over.sock if over else self._socket(None), server_hostname=name))

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def close(self) -> None:
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0
