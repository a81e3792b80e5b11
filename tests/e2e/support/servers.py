"""Servers on loopback for a sandbox to reach: nginx, with git's HTTP backend and a small app behind it."""

import base64
import contextlib
import gzip
import hashlib
import json
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
import time
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Iterator, Sequence
from urllib.parse import parse_qsl

from . import host

CA_NAME = "Made-up test authority"
NAMES = ("api.test", "other.test", "git.test", "outside.test", "localhost", "host.wks.internal", "api.github.com")
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

NGINX_CONF = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    client_max_body_size 0;
    keepalive_requests 100000000;
    sendfile on;
    server {{
        listen 127.0.0.1:{http} backlog=2048;
        listen 127.0.0.1:{https} ssl http2 backlog=2048;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        ssl_protocols TLSv1.2 TLSv1.3;
        root www;
        {locations}
    }}
}}
"""

LOCATIONS = """
location / {{
    proxy_pass http://127.0.0.1:{app};
    proxy_http_version 1.1;
    proxy_buffering off;
    proxy_read_timeout 300s;
    proxy_set_header Host $http_host;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $http_connection;
}}
location /files/ {{ dav_methods PUT; }}
location /apt/ {{ }}
location /npm/ {{
    if ($request_method !~ GET|HEAD) {{ proxy_pass http://127.0.0.1:{app}; }}
    try_files $uri $uri/index.json =404;
    types {{ application/json json; }}
    default_type application/octet-stream;
    sub_filter_types application/json;
    sub_filter ORIGIN $scheme://$http_host;
}}
location ~ ^/git(/.*) {{
    auth_basic git;
    auth_basic_user_file passwords;
    fastcgi_pass 127.0.0.1:{fastcgi};
    fastcgi_param SCRIPT_FILENAME {backend};
    fastcgi_param GIT_PROJECT_ROOT {repos};
    fastcgi_param GIT_HTTP_EXPORT_ALL 1;
    fastcgi_param PATH_INFO $1;
    fastcgi_param REMOTE_USER $remote_user;
    fastcgi_param REQUEST_METHOD $request_method;
    fastcgi_param QUERY_STRING $query_string;
    fastcgi_param CONTENT_TYPE $content_type;
    fastcgi_param CONTENT_LENGTH $content_length;
}}
"""


def program(name: str) -> str:
    path = shutil.which(name, path=f"{host.SYSTEM_PATH}:/usr/sbin")
    assert path, f"{name} is missing; ./install.sh --test installs it"
    return path


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def listens(port: int, address: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


@contextlib.contextmanager
def daemon(argv: Sequence, port: int, **options) -> Iterator[subprocess.Popen]:
    """Runs a server for the length of the block, which starts once it listens."""
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, **options) as process:
        try:
            host.wait_until(lambda: process.poll() is not None or listens(port), f"{argv[0]} to listen", 60)
            assert process.poll() is None, f"{argv} exited {process.returncode}"
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def serving(server: socketserver.BaseServer) -> Iterator:
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Certificates:
    """A test authority, `ca`, and one certificate from it for NAMES and 127.0.0.1."""

    def __init__(self, folder: Path, *more_names: str):
        self.ca, self.certificate, self.key = (folder / n for n in ("ca.pem", "server.pem", "server.key"))
        names = ",".join([*(f"DNS:{name}" for name in (*NAMES, *more_names)), "IP:127.0.0.1"])

        def issue(subject: str, certificate: Path, *options) -> None:
            subprocess.run(
                [program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
                + ["-nodes", "-days", "2", "-subj", f"/CN={subject}", "-out", certificate]
                + ["-keyout", certificate.with_suffix(".key"), *options],
                check=True,
                capture_output=True,
            )

        issue(CA_NAME, self.ca, "-addext", "keyUsage=critical,keyCertSign")
        issue(
            *("server", self.certificate, "-CA", self.ca, "-CAkey", self.ca.with_suffix(".key")),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"),
        )


class Nginx:
    """Serves `www` on the ports `http` and `https` inside `with nginx.running(LOCATIONS)`."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.www = folder / "www"
        (self.www / "files").mkdir(parents=True)
        self.tls = Certificates(folder)
        self.http, self.https = free_ports(2)

    def running(self, locations: str):
        text = NGINX_CONF.format(http=self.http, https=self.https, locations=locations, **vars(self.tls))
        (self.folder / "nginx.conf").write_text(text)
        return daemon([program("nginx"), "-p", self.folder, "-c", "nginx.conf"], self.https)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]  # with names in lower case
    body: bytes


class AppHandler(BaseHTTPRequestHandler):
    """/NAME goes to serve_NAME, with the query as its arguments. Any other path answers "ok"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Request(self.command, self.path, headers, body))
        path, _, query = self.path.partition("?")
        with contextlib.suppress(ConnectionError):
            if serve := getattr(self, f"serve_{path[1:]}", None):
                serve(**dict(parse_qsl(query)))
            else:
                self.reply(200, b"ok")

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass

    def head(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, status, body, **headers):
        self.head(status, Content_Length=len(body), **headers)
        self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def authorised(self):
        return self.headers["Authorization"] == f"Bearer {self.server.token}"

    def serve_private(self):
        self.reply(*((200, b"welcome") if self.authorised() else (401, b"who?")))

    def serve_redirect(self, to):
        self.reply(302, b"", Location=to)

    def serve_leak(self, form):
        text = f"<{self.server.token}>".encode()
        if form == "gzip":
            self.reply(200, gzip.compress(text), Content_Encoding="gzip")
        elif form == "split":
            self.head(200, Transfer_Encoding="chunked")
            for piece in (text[:9], text[9:20], text[20:], b""):
                self.chunk(piece)
                time.sleep(0.05)
        else:
            self.reply(200, text, X_Leak=self.server.token)

    def serve_events(self, form="plain", count="3"):
        """Sends each event only when the test has released `step`, so a buffer on the way would stall it."""
        packer = zlib.compressobj(wbits=31) if form == "gzip" else None
        encoding = {"Content_Encoding": "gzip"} if packer else {}
        step = self.server.step
        self.head(200, Content_Type="text/event-stream", Transfer_Encoding="chunked", **encoding)
        for number in range(int(count)):
            if number and not step.acquire(timeout=200):
                return
            event = b"data: %d\n\n" % number
            self.chunk(packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) if packer else event)
        if packer:
            self.chunk(packer.flush())
        self.chunk(b"")

    def serve_socket(self):
        """A WebSocket that answers short text frames in upper case."""
        if not self.authorised():
            return self.reply(401, b"who?")
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        accept = base64.b64encode(digest).decode()
        self.head(101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=accept)
        self.close_connection = True
        while len(head := self.rfile.read(6)) == 6:
            text = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([0x81, len(text)]) + text.upper())


class App(ThreadingHTTPServer):
    """`seen` lists the requests that arrived, and `token` is the made-up key that it accepts."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), AppHandler)
        self.reset("")

    def reset(self, token: str) -> None:
        self.token = token
        self.seen: list[Request] = []
        self.step = threading.Semaphore(0)

    def paths(self) -> list[str]:
        return [f"{request.method} {request.path}" for request in self.seen]


class Greeter(socketserver.StreamRequestHandler):
    """Not HTTP: speaks first, as a database may, then answers each line in upper case."""

    def handle(self):
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"hello\n")
            for line in self.rfile:
                self.wfile.write(line.upper())


class CompanyProxy(socketserver.ThreadingTCPServer):
    """Notes in `asked` where each CONNECT wants to go, and takes it to one loopback port regardless."""

    def __init__(self, port: int):
        super().__init__(("127.0.0.1", 0), None)
        self.port = port
        self.asked: list[str] = []

    def finish_request(self, request, client_address):
        def pour(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with request.makefile("rb", buffering=0) as head:
            self.asked.append(" ".join(head.readline().decode().split()[:2]))
            while head.readline().strip():
                pass
        with socket.create_connection(("127.0.0.1", self.port)) as upstream:
            request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pour, args=(upstream, request), daemon=True).start()
            pour(request, upstream)


class OnlyHttp2(socketserver.ThreadingTCPServer):
    """Answers "ok" and a trailer. A client without HTTP/2 gets an alert if it is strict, or else frames."""

    DATA, HEADERS, SETTINGS = 0, 1, 4
    END_STREAM, END_HEADERS = 1, 4
    NO_APPLICATION_PROTOCOL = bytes([21, 3, 3, 0, 2, 2, 120])

    def __init__(self, tls: Certificates, strict: bool):
        super().__init__(("127.0.0.1", 0), None)
        self.strict = strict
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(tls.certificate, tls.key)
        self.context.set_alpn_protocols(["h2"])

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):
            peek = socket.MSG_PEEK | socket.MSG_WAITALL
            hello = request.recv(5 + int.from_bytes(request.recv(5, peek)[3:], "big"), peek)
            if self.strict and b"\x02h2\x08http/1.1" not in hello:
                request.recv(len(hello))
                return request.sendall(self.NO_APPLICATION_PROTOCOL)
            with self.context.wrap_socket(request, server_side=True) as client, client.makefile("rb") as incoming:
                self.converse(client, incoming)

    def converse(self, client, incoming):
        def send(kind, flags=0, stream=bytes(4), payload=b""):
            client.sendall(len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream + payload)

        send(self.SETTINGS)
        if not incoming.read(24).startswith(b"PRI "):
            return
        while len(head := incoming.read(9)) == 9:
            incoming.read(int.from_bytes(head[:3], "big"))
            if head[3] == self.HEADERS:
                send(self.HEADERS, self.END_HEADERS, head[5:], b"\x88")  # status 200
                send(self.DATA, 0, head[5:], b"ok")
                send(self.HEADERS, self.END_HEADERS | self.END_STREAM, head[5:], b"\x00\x05x-sum\x012")


class Servers(Nginx):
    """All of them, as a context manager. Bare repos in `repos` are served under /git/."""

    def __enter__(self) -> "Servers":
        self.repos = self.folder / "repos"
        self.repos.mkdir()
        backend = subprocess.check_output(["git", "--exec-path"], text=True).strip() + "/git-http-backend"
        with contextlib.ExitStack() as stack:
            self.app = stack.enter_context(serving(App()))
            greeter = stack.enter_context(serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Greeter)))
            self.greeter = greeter.server_address[1]
            (fastcgi,) = free_ports(1)
            stack.enter_context(daemon([program("fcgiwrap"), "-s", f"tcp:127.0.0.1:{fastcgi}"], fastcgi))
            places = {"app": self.app.server_port, "fastcgi": fastcgi, "backend": backend, "repos": self.repos}
            stack.enter_context(self.running(LOCATIONS.format(**places)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_) -> None:
        self._stack.close()

    def reset(self, token: str) -> None:
        """Forgets the requests, and makes `token` the app's key and the password of git's user `me`."""
        self.app.reset(token)
        (self.folder / "passwords").write_text(f"me:{{PLAIN}}{token}\n")

    def routes(self, *names: str) -> dict[str, str]:
        """The setting that leads ports 80 and 443 of these names to nginx."""
        ports = {80: self.http, 443: self.https}
        return {f"{name}:{inside}": f"127.0.0.1:{port}" for name in names for inside, port in ports.items()}

    def add_deb(self, name: str, text: str) -> None:
        """Makes /apt/ a flat repository of one package, which installs `text` as /usr/share/NAME."""
        tree, mirror = self.folder / "deb", self.www / "apt"
        for folder in (tree / "DEBIAN", tree / "usr/share", mirror):
            folder.mkdir(parents=True, exist_ok=True)
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n"
        (tree / "DEBIAN/control").write_text(control)
        (tree / "usr/share" / name).write_text(text)
        deb = mirror / f"{name}_1_all.deb"
        subprocess.run(["dpkg-deb", "--root-owner-group", "-b", tree, deb], check=True, capture_output=True)
        data = deb.read_bytes()
        place = f"Filename: ./{deb.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
        (mirror / "Packages").write_text(control + place)

    def add_npm(self, name: str, code: str) -> None:
        """Puts a package in the registry at /npm/."""
        tree, entry = self.folder / "package", self.www / "npm" / name
        for folder in (tree, entry / "-"):
            folder.mkdir(parents=True, exist_ok=True)
        manifest = {"name": name, "version": "1.0.0"}
        (tree / "package.json").write_text(json.dumps(manifest))
        (tree / "index.js").write_text(code)
        tarball = entry / f"-/{name}-1.0.0.tgz"
        subprocess.run(["tar", "-C", self.folder, "-czf", tarball, "package"], check=True)
        manifest["dist"] = {
            "tarball": f"ORIGIN/{tarball.relative_to(self.www)}",
            "shasum": hashlib.sha1(tarball.read_bytes()).hexdigest(),
        }
        index = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
        (entry / "index.json").write_text(json.dumps(index))
