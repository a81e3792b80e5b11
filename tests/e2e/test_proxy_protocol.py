"""The proxy's protocols, byte by byte, with no sandbox: the test is both the client and the server."""

import base64
import contextlib
import functools
import gzip
import os
import resource
import socket
import subprocess
import threading
import time
import zlib
from pathlib import Path

import pytest
from support import host
from support.driver import Driver, Peer, Server
from support.servers import Certificates

VALUE = "made-up-value-0123456789abcdef"
STARS = "*" * len(VALUE)
TOKEN = "ghp_" + "aB3dE6gH9" * 4
CHUNKED = "Transfer-Encoding: chunked\r\n"
STREAM = f"HTTP/1.1 200 OK\r\n{CHUNKED}"
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
PRIVATE_FILES = 'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && shift 2 && exec "$@"'


def request(path="/", extra="", method="GET", host="api.test", body=None) -> bytes:
    length = "" if body is None else f"Content-Length: {len(body)}\r\n"
    return f"{method} {path} HTTP/1.1\r\nHost: {host}\r\n{extra}{length}\r\n".encode() + (body or b"")


def echo_path(peer: Peer) -> None:
    while True:
        peer.respond(peer.message().line.split()[1].encode())


@pytest.fixture(scope="session")
def tls(tmp_path_factory) -> Certificates:
    return Certificates(tmp_path_factory.mktemp("certificates"))


class Rig:
    def __init__(self, cli, tls: Certificates, folder: Path):
        self.cli, self.tls, self.folder = cli, tls, folder
        self.opened = []

    def server(self, serve=None, **options) -> Server:
        self.opened.append(Server(serve, **options))
        return self.opened[-1]

    def driver(self, *arguments, hosts=None, **variables) -> Driver:
        """With `hosts`, that text is all that names are resolved by."""
        command = [Path(self.cli.binary).with_name("proxy_driver"), *arguments]
        env = {k: v for k, v in self.cli.env.items() if not k.lower().endswith("_proxy")} | variables
        if hosts is not None:
            if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
                pytest.skip("user namespaces are not allowed here")
            (self.folder / "hosts").write_text(hosts)
            (self.folder / "nsswitch").write_text("hosts: files\n")
            files = [self.folder / "hosts", self.folder / "nsswitch"]
            command = ["unshare", "-rm", "sh", "-c", PRIVATE_FILES, "sh", *files, *command]
        self.opened.append(Driver(command, env, self.folder / "authority.pem"))
        return self.opened[-1]

    def routed(self, *arguments, serve=None, tls=None, port=80) -> tuple[Driver, Server]:
        server = self.server(serve, tls=tls)
        route = f"--route=api.test:{port}=127.0.0.1:{server.port}"
        return self.driver(route, *arguments, f"api.test:{port}"), server

    def add_secret(self, host="api.test") -> None:
        (self.folder / "value").write_text(VALUE)
        self.cli("secret", "add", "KEY", "--host", host, "--from-file", self.folder / "value")

    def guarded(self, serve=None) -> tuple[Driver, Server]:
        self.add_secret()
        return self.routed("--secret=KEY", f"--ca-file={self.tls.ca}", serve=serve, tls=self.tls, port=443)


@pytest.fixture
def rig(cli, tls, tmp_path):
    made = Rig(cli, tls, tmp_path)
    yield made
    for thing in reversed(made.opened):
        thing.close()


def bearer(proxy: Driver) -> str:
    return f"Authorization: Bearer {proxy.placeholders['KEY']}\r\n"


def test_a_refusal_names_the_host_and_the_command(rig):
    proxy = rig.driver("api.test:443")
    for client in (proxy.plain(), proxy.tls()):
        reply = client.send(request("/a")).message()
        assert reply.status == 403
        assert b"wks run --allow api.test" in reply.body and b"wks net allow api.test" in reply.body
        event = proxy.event()
        assert (event["allowed"], event["fix"], event["path"], event["status"]) == (False, "api.test", "/a", 403)
    assert proxy.plain().send(b"\0\0\0\x08").read() == b""
    assert proxy.event()["reason"] == "no rule allows it"


def test_requests_arrive_as_sent_over_one_connection(rig):
    proxy, server = rig.routed()
    client = proxy.plain()
    client.send(request("/a/../b%2f?q=%20", "X-Empty:\r\nConnection: x-hop\r\nX-Hop: 1\r\n"))
    upstream = server.accept()
    seen = upstream.message()
    assert (seen.line, seen.headers) == ("GET /a/../b%2f?q=%20 HTTP/1.1", {"host": "api.test", "x-empty": ""})
    upstream.respond(b"moved", "Location: /elsewhere\r\n", 302)
    assert client.message().headers == {"location": "/elsewhere", "content-length": "5"}
    event = proxy.event()
    assert event["allowed"] and event["status"] == 302 and event["sent"] > 60 and event["received"] > 60

    client.send(request(method="HEAD"))
    assert upstream.message().line == "HEAD / HTTP/1.1"
    upstream.send("HTTP/1.1 103 Early\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n")
    assert (client.head().status, client.head().headers["content-length"]) == (103, "99")

    for method, body in (("POST", b""), ("GET", b"query"), ("DELETE", None), ("POST", None)):
        client.send(request(method=method, body=body))
        seen = upstream.message()
        assert (seen.line.split()[0], seen.body) == (method, body or b"")
        assert set(seen.headers) == {"host"} | (set() if body is None else {"content-length"})
        upstream.send("HTTP/1.1 204 None\r\n\r\n")
        assert client.message().status == 204

    client.send(request(extra=CHUNKED, method="PUT") + b"3;x=y\r\nabc\r\n0\r\nX-Sum: 1\r\n\r\n")
    seen = upstream.message()
    assert (seen.body, seen.trailers) == (b"abc", {"x-sum": "1"})
    upstream.send(f"{STREAM}\r\n2\r\nok\r\n0\r\nX-Sum: 2\r\n\r\n")
    reply = client.message()
    assert (reply.body, reply.trailers, server.connections) == (b"ok", {"x-sum": "2"}, 1)


def test_pipelined_requests_and_half_close(rig):
    proxy, _ = rig.routed("--deny=api.test/no", serve=echo_path)
    client = proxy.plain().send(request("/1") + request("/no") + request("http://api.test?3", body=b"x"))
    client.sock.shutdown(socket.SHUT_WR)
    replies = [client.message() for _ in range(3)]
    assert [r.status for r in replies] == [200, 403, 200]
    assert (replies[0].body, replies[2].body, client.read()) == (b"/1", b"/?3", b"")


def test_old_clients_and_bodies_that_end_with_the_connection(rig):
    proxy, _ = rig.routed(serve=lambda peer: peer.head() and peer.send("HTTP/1.0 200 OK\r\n\r\nall"))
    assert proxy.plain().send(request()).message().body == b"all"
    assert proxy.plain().send("GET / HTTP/1.0\r\n\r\n").read().endswith(b"close\r\n\r\nall")


def test_what_is_ambiguous_or_aimed_elsewhere_reaches_no_server(rig):
    proxy, server = rig.routed()
    for text, status in (
        (request(extra=CHUNKED, body=b"0\r\n\r\n"), 400),
        (request(extra="Content-Length: 1\r\n", body=b"x"), 400),
        (request(extra=CHUNKED) + b"1\nx\r\n0\r\n\r\n", 400),
        (b"GET / HTTP/1.1\nHost: api.test\n\n", 400),
        (b"\r\nget\t/ http/1.1\r\nHost: other.test\r\n\r\n", 400),
        (request(extra=f"X: {'a' * 70000}\r\n"), 431),
        (request(host="other.test"), 403),
        (request(host="api.test:81"), 403),
        (request("http://other.test/"), 403),
        (request("other.test:443", method="CONNECT"), 403),
    ):
        assert proxy.plain().send(text).message().status == status, text[:80]
        assert not proxy.event()["allowed"]
    assert server.connections == 0


def test_a_body_that_the_server_ignores_cannot_become_a_request(rig):
    seen, ended = [], threading.Event()

    def serve(peer):
        while not ended.is_set():
            seen.append((head := peer.head()).line)
            peer.respond()
            if head.headers.get("connection") == "close" or len(seen) == 2:
                ended.set()

    proxy, _ = rig.routed("--deny=DELETE api.test", serve=serve)
    assert proxy.plain().send(request(body=request(method="DELETE"))).message().status == 200
    assert ended.wait(20) and seen == ["GET / HTTP/1.1"]


def test_a_slow_first_line_cannot_pass_for_another_protocol(rig):
    proxy, server = rig.routed()
    client = proxy.plain().send("FETCH / HT")
    upstream = server.accept()
    assert upstream.read(10) == b"FETCH / HT"
    client.send("TP/1.1\r\nHost: other.test\r\n\r\n")
    assert upstream.read() == b"" and "too slowly" in proxy.event()["reason"]


def test_the_server_decides_on_100_continue(rig):
    proxy, server = rig.routed()
    head = request(extra="Expect: 100-continue\r\nContent-Length: 4\r\n", method="PUT")
    client = proxy.plain().send(head)
    upstream = server.accept()
    seen = upstream.head()
    upstream.send("HTTP/1.1 100 Continue\r\n\r\n")
    assert client.head().status == 100
    client.send("data")
    assert upstream.message(seen).body == b"data"
    upstream.respond()
    assert client.message().status == 200
    client.send(head)
    upstream.head()
    upstream.respond(b"too big", status=413)
    assert client.message().status == 413 and client.read() == b""


def test_a_response_may_come_while_the_request_is_still_going(rig):
    proxy, server = rig.routed()
    client = proxy.plain().send(request(extra=CHUNKED, method="POST"))
    upstream = server.accept()
    upstream.head()
    upstream.send(f"{STREAM}\r\n")
    assert client.head().status == 200
    for word in (b"one", b"two"):
        client.send_chunk(word)
        upstream.send_chunk(upstream.chunk().upper())
        assert client.chunk() == word.upper()
    client = proxy.plain().send(request(extra=CHUNKED, method="POST") + b"1\r\nx\r\n")
    upstream = server.accept()
    assert upstream.head() and upstream.chunk() == b"x"
    upstream.send(f"HTTP/1.1 413 No\r\n{CHUNKED}\r\n2\r\nno\r\n0\r\n\r\n")
    assert client.message().body == b"no"


def test_failures_upstream_are_explained_and_never_look_whole(rig, tls):
    proxy, server = rig.routed()
    for answer in ("", "nonsense\r\n\r\n", f"{STREAM}Content-Length: 3\r\n\r\n0\r\n\r\n"):
        client = proxy.plain().send(request())
        upstream = server.accept()
        upstream.head()
        upstream.send(answer).close()
        assert client.message().status == 502 and proxy.event()["reason"]
    client = proxy.plain().send(request())
    upstream = server.accept()
    upstream.head()
    upstream.send(f"{STREAM}\r\n2\r\nok\r\n").close()
    assert client.read().endswith(b"\r\nok\r\n")

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = rig.driver(f"--route=api.test:8443=127.0.0.1:{deaf.getsockname()[1]}", "api.test:8443")
        for connect in (proxy.plain, proxy.tls):
            reply = connect().send(request()).message()
            assert reply.status == 502 and b"connect" in reply.body

    rig.add_secret()
    proxy, _ = rig.routed("--secret=KEY", serve=echo_path, tls=tls, port=443)
    reply = proxy.tls().send(request(extra=bearer(proxy))).message()
    assert reply.status == 502 and b"certificate" in reply.body and b"caFile" in reply.body


def test_a_kept_connection_that_died_is_replaced(rig):
    proxy, server = rig.routed()
    client = proxy.plain().send(request())
    upstream = server.accept()
    upstream.message()
    upstream.respond()
    client.message()
    client.send(request(method="PUT", body=b"again"))
    upstream.message()
    upstream.close()
    upstream = server.accept()
    assert upstream.message().body == b"again"
    upstream.respond()
    assert client.message().status == 200


def test_other_protocols_pass_whoever_speaks_first(rig):
    proxy, server = rig.routed(port=2525)
    client = proxy.plain()
    upstream = server.accept().send("220 hello\r\n")
    assert client.line() == "220 hello"
    client.send("QUIT\r\n").sock.shutdown(socket.SHUT_WR)
    assert upstream.read() == b"QUIT\r\n"
    upstream.send("221 bye\r\n").close()
    assert client.read() == b"221 bye\r\n"
    event = proxy.event()
    assert (event["allowed"], event["sent"], event["received"], event["reason"]) == (True, 6, 20, None)
    for first in (b"ping", b"GET key\r\n", b"\0\1\2"):
        client = proxy.plain().send(first)
        assert server.accept().read(len(first)) == first


def test_an_early_connection_serves_the_first_request(rig, tls):
    rig.add_secret()
    for options in ({}, {"tls": tls}):
        proxy, server = rig.routed("--secret=KEY", f"--ca-file={tls.ca}", serve=echo_path, port=8000, **options)
        client = proxy.plain()
        host.wait_until(lambda: server.connections, "the early connection")
        if options:
            client = proxy.tls(over=client)
        assert client.send(request("/a")).message().body == b"/a" and server.connections == 1


def test_tls_passes_untouched_only_under_the_allowed_name(rig, tls):
    proxy, server = rig.routed(serve=echo_path, tls=tls, port=443)
    assert proxy.tls(trust=tls.ca).send(request("/a")).message().body == b"/a"
    for name, reason in (("other.test", b"server name is other.test"), (None, b"names no server")):
        reply = proxy.tls(name).send(request()).message()
        assert reply.status == 403 and reason in reply.body
    assert server.names == ["api.test"]
    place = f"127.0.0.1:{server.port}"
    proxy = rig.driver(f"--allow={place}", place)
    assert proxy.tls("127.0.0.1", trust=tls.ca).send(request("/b")).message().body == b"/b"


def test_the_hosts_alias_gets_a_certificate_and_path_rules(rig, tls):
    place = f"host.wks.internal:{rig.server(echo_path, tls=tls).port}"
    proxy = rig.driver(f"--allow=GET {place}/ok/*", f"--ca-file={tls.ca}", place)
    client = proxy.tls("host.wks.internal")
    for path, status in (("/ok/a", 200), ("/ok/../no", 403), ("/ok/b", 200)):
        assert client.send(request(path, host=place)).message().status == status
    assert proxy.plain().send(b"\0\1").read() == b""


def test_a_client_with_only_http2_gets_a_reason(rig):
    proxy, _ = rig.guarded()
    assert proxy.tls().sock.selected_alpn_protocol() == "http/1.1"
    proxy.event()
    proxy.tls(alpn=["h2"]).close()
    assert "HTTP/1.1" in proxy.event()["reason"]


def test_a_secret_goes_out_and_never_comes_back(rig):
    proxy, server = rig.guarded()
    client = proxy.tls().send(request(extra=bearer(proxy) + "Accept-Encoding: br\r\nRange: bytes=0-3\r\n"))
    upstream = server.accept()
    wanted = {"host": "api.test", "authorization": f"Bearer {VALUE}", "accept-encoding": "identity"}
    assert upstream.message().headers == wanted and server.names == ["api.test"]
    upstream.send(f"HTTP/1.1 200 {VALUE}\r\nX-Seen: {VALUE}\r\n{CHUNKED}\r\n")
    upstream.send_chunk(b"<" + VALUE[:9].encode())
    head = client.head()
    assert (head.line, head.headers["x-seen"], client.chunk()) == (f"HTTP/1.1 200 {STARS}", STARS, b"<")
    upstream.send_chunk(VALUE[9:].encode() + b">made")
    upstream.send(f"0\r\nX-Late: {VALUE}\r\n\r\n")
    reply = client.message(head)
    assert (reply.body.decode(), reply.trailers) == (f"{STARS}>made", {"x-late": STARS})
    assert proxy.event()["secrets"] == "KEY"

    text = VALUE.encode()
    for coding, body, wanted in (
        ("gzip", gzip.compress(text[:5]) + gzip.compress(text[5:]), STARS.encode()),
        ("deflate", zlib.compress(text), STARS.encode()),
        ("deflate", zlib.compress(text)[2:-4], STARS.encode()),
        ("gzip", gzip.compress(bytes(40 << 20)), bytes(40 << 20)),
    ):
        client.send(request(extra="Content-Range: bytes 0-1/2\r\n"))
        assert "content-range" in upstream.message().headers
        upstream.respond(body, f"Content-Encoding: {coding}\r\n")
        reply = client.message()
        assert reply.body == wanted and "content-encoding" not in reply.headers
    assert proxy.peak_memory() < 40 << 20
    for extra, status in (("Content-Encoding: br\r\n", 200), ("Content-Range: bytes 0-3/30\r\n", 206)):
        client.send(request())
        upstream.message()
        upstream.respond(text[:4], extra, status)
        reply = client.message()
        assert reply.status == 502 and b"searched for secrets" in reply.body


def test_a_host_without_the_secret_cannot_tell_how_it_begins(rig):
    rig.add_secret("other.test")
    proxy, server = rig.routed("--secret=KEY")
    start = VALUE[:9].encode()
    client = proxy.plain().send(request())
    upstream = server.accept()
    upstream.head()
    upstream.send(f"{STREAM}\r\n").send_chunk(VALUE.encode() + start)
    assert client.head().status == 200 and client.chunk() == STARS.encode() + start

    client = proxy.plain().send(request(extra=UPGRADE))
    upstream = server.accept()
    upstream.head()
    upstream.send(f"HTTP/1.1 101 Go\r\n{UPGRADE}\r\n".encode() + (sent := frame(1, start)))
    assert client.head().status == 101 and client.read(len(sent)) == sent


def test_a_secret_is_not_sent_in_the_clear_without_a_route(rig):
    rig.add_secret("localhost")
    server = rig.server()
    place = f"localhost:{server.port}"
    proxy = rig.driver("--secret=KEY", f"--allow={place}", place)
    client = proxy.plain().send(request(extra=bearer(proxy), host=place))
    assert server.accept().head().headers["authorization"] == f"Bearer {proxy.placeholders['KEY']}"
    client.close()


def test_a_401_rereads_the_source_and_tries_once_more(rig):
    seen = []

    def serve(peer):
        while message := peer.message():
            seen.append((message.headers["authorization"], message.body))
            peer.respond(status=200 if message.line.split()[1] in message.headers["authorization"] else 401)

    proxy, _ = rig.guarded(serve)
    (rig.folder / "value").write_text("made-up/newer")
    client, body = proxy.tls(), b"x" * 300000
    assert client.send(request("/newer", bearer(proxy), "POST", body=body)).message().status == 200
    assert seen == [(f"Bearer {VALUE}", body), ("Bearer made-up/newer", body)]
    assert client.send(request("/never", bearer(proxy))).message().status == 401 and len(seen) == 3
    rig.cli("secret", "revoke", "KEY")
    reply = client.send(request("/newer", bearer(proxy))).message()
    assert reply.status == 403 and b"revoked" in reply.body and len(seen) == 3


def test_tokens_are_stopped_before_they_leave(rig):
    proxy, server = rig.routed()
    login = base64.b64encode(f"me:{TOKEN}".encode()).decode()
    for text in (
        request(f"/?t={TOKEN}"),
        request(extra=f"X: {TOKEN}\r\n"),
        request(extra=f"Authorization: Basic {login}\r\n"),
        request(body=TOKEN.encode()),
    ):
        reply = proxy.plain().send(text).message()
        assert reply.status == 403 and b"a GitHub token" in reply.body
        assert TOKEN not in str(proxy.event())
    assert server.connections == 0
    client = proxy.plain().send(request(extra="Content-Length: 100\r\n", method="PUT") + f"a={TOKEN[:20]}".encode())
    upstream = server.accept()
    assert upstream.head() and upstream.read(2) == b"a="
    assert client.send(TOKEN[20:]).message().status == 403 and upstream.read() == b""


@pytest.mark.parametrize("quiet", [0, pytest.param(90, marks=pytest.mark.slow)])
def test_events_are_not_held_back(rig, quiet):
    proxy, server = rig.guarded()
    packer, streams = zlib.compressobj(wbits=31), []
    for extra, pack in (
        ("", bytes),
        ("Content-Encoding: gzip\r\n", lambda data: packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)),
    ):
        client = proxy.tls().send(request())
        upstream = server.accept()
        upstream.head()
        upstream.send(f"{STREAM}{extra}\r\n")
        assert client.head().status == 200
        streams.append((client, upstream, pack))
    for pause in (0, quiet, 0):
        time.sleep(pause)
        for client, upstream, pack in streams:
            upstream.send_chunk(pack(b"data: made\n\n"))
            assert client.chunk() == b"data: made\n\n"


def frame(first: int, payload: bytes, key: bytes = b"") -> bytes:
    keyed = bytes(byte ^ key[i % 4] for i, byte in enumerate(payload)) if key else payload
    return bytes([first, len(payload) | (0x80 if key else 0)]) + key + keyed


def test_websocket(rig):
    proxy, server = rig.guarded()
    client = proxy.tls().send(request(extra=UPGRADE))
    upstream = server.accept()
    upstream.head()
    upstream.send(f"HTTP/1.1 426 No\r\n{CHUNKED}\r\n1e\r\n{VALUE}\r\n0\r\n\r\n")
    reply = client.message()
    assert (reply.status, reply.body.decode(), proxy.event()["status"]) == (426, STARS, 426)

    client.send(request(extra=UPGRADE + bearer(proxy) + "Sec-WebSocket-Extensions: permessage-deflate\r\n"))
    upstream = server.accept()
    seen = upstream.head().headers
    assert seen["authorization"] == f"Bearer {VALUE}" and "sec-websocket-extensions" not in seen

    def fragments(text):
        return frame(1, text[:7]) + frame(0x89, text) + frame(0x80, text[7:]) + frame(0x81, b"made")

    upstream.send(f"HTTP/1.1 101 Go\r\n{UPGRADE}\r\n".encode() + fragments(VALUE.encode()))
    assert client.head().headers["upgrade"] == "websocket"
    assert client.read(len(wanted := fragments(STARS.encode()))) == wanted
    client.send(sent := frame(0x81, b"hello", b"abcd"))
    assert upstream.read(len(sent)) == sent
    client.send(frame(0x81, TOKEN.encode(), b"abcd"))
    event = proxy.event()
    assert event["status"] == 101 and "a GitHub token" in event["reason"] and upstream.read() == b""


def test_rules_and_block_cut_what_is_open(rig):
    proxy, server = rig.routed()

    def tunnel():
        client, upstream = proxy.plain().send(b"\0"), server.accept()
        assert upstream.read(1) == b"\0"
        return client, upstream

    ends = tunnel()
    assert proxy.tell("block") == 1 and [end.read() for end in ends] == [b"", b""]
    assert b"blocked" in proxy.plain().send(request()).message().body
    proxy.tell("unblock")
    client, upstream = tunnel()
    assert proxy.tell("deny other.test") == 0 and client.send(b"1") and upstream.read(1) == b"1"
    assert proxy.tell("deny api.test") == 0 and (client.read(), upstream.read()) == (b"", b"")


def test_asking(rig):
    place = f"localhost:{rig.server(echo_path).port}"
    proxy = rig.driver("--ask=60000", place)
    for answer, status in ((f"yes {place}", 200), (f"no {place}", 403), (f"allow {place}", 200)):
        client = proxy.plain().send(request(host=place))
        assert proxy.asking() == "localhost" and proxy.tell("waiting") == [place]
        assert proxy.tell("yes other.test") == 0
        proxy.tell(answer)
        assert client.message().status == status
    reply = rig.driver("--ask=50", place).plain().send(request(host=place)).message()
    assert reply.status == 403 and b"nobody answered" in reply.body and b"wks net allow" in reply.body


def test_a_yes_does_not_lift_a_deny_rule_for_a_path(rig, tls):
    place = f"localhost:{rig.server(echo_path, tls=tls).port}"
    proxy = rig.driver("--ask=60000", f"--deny={place}/no", f"--ca-file={tls.ca}", place)
    waiting = proxy.plain()
    assert proxy.asking() and proxy.tell(f"yes {place}") == 1
    client = proxy.tls("localhost", over=waiting)
    assert [client.send(request(path, host=place)).message().status for path in ("/ok", "/no")] == [200, 403]


def test_a_name_with_private_answers_needs_a_rule_for_them(rig):
    port = rig.server(echo_path).port
    places = (f"api.test:{port}", f"other.test:{port}")
    proxy = rig.driver("--allow=*.test", *places, hosts="127.0.0.1 api.test\n::1 api.test\n")
    reply = proxy.plain().send(request()).message()
    assert reply.status == 403 and b"private or local" in reply.body
    assert proxy.event()["fix"] in (f"127.0.0.1:{port}", f"[::1]:{port}")
    assert proxy.tell(f"allow [::1]:{port}") == proxy.tell(f"allow 127.0.0.1:{port}") == 0
    assert proxy.plain().send(request("/v4")).message().body == b"/v4"
    reply = proxy.plain(places[1]).send(request(host="other.test")).message()
    assert reply.status == 502 and b"cannot resolve other.test" in reply.body


def test_the_corporate_proxy_carries_requests_and_tunnels(rig, tls):
    origin, seen = rig.server(echo_path, tls=tls), []

    def pour(source: Peer, sink: Peer):
        with contextlib.suppress(OSError):
            while data := source.file.read1():
                sink.send(data)

    def serve(peer):
        seen.append(head := peer.head())
        if not head.line.startswith("CONNECT"):
            return peer.respond(b"from the proxy")
        onward = Peer(socket.create_connection(("127.0.0.1", origin.port)))
        threading.Thread(target=pour, args=(onward, peer.send("HTTP/1.1 200 Go\r\n\r\n")), daemon=True).start()
        pour(peer, onward)

    url = f"http://me:pw@127.0.0.1:{rig.server(serve).port}"
    settings = {"hosts": "", "HTTPS_PROXY": url, "http_proxy": url, "NO_PROXY": "10.0.0.0/8, .other.test"}
    proxy = rig.driver("--allow=*.test", "api.test:443", "api.test:80", "other.test:80", **settings)
    assert proxy.tls(trust=tls.ca).send(request("/a")).message().body == b"/a"
    assert proxy.plain("api.test:80").send(request("/b?c")).message().body == b"from the proxy"
    assert b"cannot resolve" in proxy.plain("other.test:80").send(request(host="other.test")).message().body
    proxy = rig.driver("--allow=GET api.test/*", f"--ca-file={tls.ca}", "api.test:443", **settings)
    assert proxy.tls().send(request("/d")).message().body == b"/d"
    tunnel = "CONNECT api.test:443 HTTP/1.1"
    assert [head.line for head in seen] == [tunnel, "GET http://api.test/b?c HTTP/1.1", tunnel]
    assert {head.headers["proxy-authorization"] for head in seen} == {"Basic bWU6cHc="}


@pytest.mark.parametrize("mebibytes", [48, pytest.param(2100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("way", ["read", "chunked", "untouched"])
def test_large_bodies_take_flat_memory(rig, tls, way, mebibytes):
    block = os.urandom(1 << 20)
    framing = CHUNKED if way == "chunked" else f"Content-Length: {mebibytes << 20}\r\n"

    def pour(peer):
        for _ in range(mebibytes):
            (peer.send_chunk if way == "chunked" else peer.send)(block)
        peer.send("0\r\n\r\n" if way == "chunked" else "")

    def checksum(pieces):
        time.sleep(0.3)  # so that every buffer on the way fills
        return functools.reduce(lambda total, piece: zlib.crc32(piece, total), pieces, 0)

    def serve(peer):
        total = checksum(peer.content(peer.head()))
        pour(peer.send(f"HTTP/1.1 200 OK\r\nX-Sum: {total}\r\n{framing}\r\n"))

    proxy, _ = rig.routed(serve=serve, tls=tls, port=443) if way == "untouched" else rig.guarded(serve)
    client = proxy.tls(trust=tls.ca if way == "untouched" else None)
    pour(client.send(request(extra=framing, method="PUT")))
    head = client.head()
    assert int(head.headers["x-sum"]) == checksum(client.content(head)) == checksum([block] * mebibytes)
    assert proxy.peak_memory() < 40 << 20


def test_a_stalled_connection_holds_up_none_of_a_thousand(rig):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 4096:
        pytest.skip("the limit on open files is under 4096")

    def serve(peer):
        while "/endless" not in peer.head().line:
            peer.respond()
        peer.send(f"{STREAM}\r\n")
        while True:
            peer.send_chunk(bytes(1 << 16))

    proxy, _ = rig.routed(serve=serve)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, hard))
    stalled = proxy.plain().send(request("/endless"))
    assert stalled.head().status == 200
    clients = [proxy.plain().send(request()) for _ in range(1000)]
    assert {client.message().body for client in clients} == {b"ok"}
    assert stalled.chunk() and proxy.peak_memory() < 200 << 20
