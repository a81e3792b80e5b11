"""What stands around a registry: a token server, and a relay that a test can make misbehave."""

import base64
import contextlib
import http.client
import json
import subprocess
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Callable, Optional
from urllib.parse import parse_qsl, urlsplit

from .servers import program


class Exchange(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self)
        with contextlib.suppress(ConnectionError):
            self.server.serve(self)

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def reply(self, status: int, body: bytes = b"", cut_at: Optional[int] = None, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content_Length": str(len(body)), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body[:cut_at])

    def relay(self, to: str, fields=("Accept", "Range"), change=lambda body: body, **options) -> None:
        with contextlib.closing(http.client.HTTPConnection(to)) as connection:
            connection.request("GET", self.path, headers={n: self.headers[n] for n in fields if n in self.headers})
            answer = connection.getresponse()
            kept = {n: answer.headers[n] for n in ("Content-Range", "Content-Type") if n in answer.headers}
            self.reply(answer.status, change(answer.read()), **kept, **options)


class Front(ThreadingHTTPServer):
    """Hands each request to `serve`, and keeps it in `seen`."""

    def __init__(self, serve: Callable[[Exchange], None]):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.serve = serve
        self.seen: list[Exchange] = []
        self.host = f"127.0.0.1:{self.server_port}"

    def asked_for(self, text: str) -> list[Exchange]:
        return [exchange for exchange in self.seen if text in exchange.path]


def url_safe(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class TokenServer(Front):
    """Signs tokens that docker-registry takes. Without LOGIN or IDENTITY they cover only busybox."""

    LOGIN, IDENTITY = "someone:made-up:pass word", "made-up identity&token"

    def __init__(self, folder: Path):
        super().__init__(self.issue)
        self.key, self.certificate = folder / "token.key", folder / "token.pem"
        subprocess.run(
            [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tokens"]
            + ["-keyout", self.key, "-out", self.certificate],
            check=True,
            capture_output=True,
        )
        self.settings = {
            "realm": f"http://{self.host}/token",
            "service": "the tests",
            "issuer": "tokens",
            "rootcertbundle": str(self.certificate),
        }

    def issue(self, x: Exchange) -> None:
        form = x.rfile.read(int(x.headers.get("Content-Length", 0))).decode()
        asked = dict(parse_qsl(form or urlsplit(x.path).query))
        proof = asked.get("refresh_token") or x.headers["Authorization"]
        if proof not in (None, self.IDENTITY, f"Basic {base64.b64encode(self.LOGIN.encode()).decode()}"):
            return x.reply(401)
        kind, name, action = asked["scope"].split(":")
        access = [{"type": kind, "name": name, "actions": [action]}] if proof or name == "busybox" else []
        head = {"alg": "RS256", "x5c": ["".join(self.certificate.read_text().splitlines()[1:-1])]}
        claims = {"iss": "tokens", "aud": asked["service"], "exp": int(time.time()) + 3600, "access": access}
        text = ".".join(url_safe(json.dumps(part).encode()) for part in (head, claims))
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self.key], input=text.encode())
        x.reply(200, json.dumps({"access_token" if form else "token": f"{text}.{url_safe(signature)}"}).encode())
