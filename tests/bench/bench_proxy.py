"""What the proxy costs. It is driven from the host by proxy_driver, so no sandbox is measured."""

import contextlib
import http.client
import json
import re
import resource
import ssl
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from frame import Bench, Comparison, Sample, case
from support import wait_until
from support.servers import App, Nginx, daemon, free_ports, program, serving
from support.wks import prefix

TOKEN = "made-up-0123456789abcdef0123456789abcdef"
BIG = 256 << 20
MILLISECOND = Sample("one millisecond", [1000], "us")

# /private answers 200 only if the secret was swapped in.
LOCATIONS = """
location = /private {{
    if ($http_authorization != "Bearer {token}") {{ return 401; }}
    return 200 welcome;
}}
location = /events {{ proxy_pass http://127.0.0.1:{app}; proxy_http_version 1.1; proxy_buffering off; }}
"""

ADDON = """
def request(flow):
    headers = flow.request.headers
    headers["Authorization"] = headers["Authorization"].replace("PLACEHOLDER", "{token}")
"""


@dataclass(frozen=True)
class Way:
    """A port of localhost that leads to nginx, with the key to send and the authority to trust."""

    port: int
    key: str
    ca: Path
    host: str

    @property
    def headers(self) -> dict[str, str]:
        return {"Host": self.host, "Authorization": f"Bearer {self.key}"}

    def arguments(self, path: str) -> list[str]:
        return [*(f"-H{name}: {value}" for name, value in self.headers.items()), f"https://localhost:{self.port}{path}"]

    def connection(self) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.ca)
        return http.client.HTTPSConnection("localhost", self.port, timeout=20, context=context)

    def get(self, connection: http.client.HTTPSConnection, path: str) -> http.client.HTTPResponse:
        connection.request("GET", path, headers=self.headers)
        response = connection.getresponse()
        assert response.status == 200 and not response.will_close, response.read()
        return response


class Rig(contextlib.ExitStack):
    """nginx, and the ways to it. All end with the block."""

    def __init__(self, bench: Bench):
        super().__init__()
        self.bench = bench
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self.app = self.enter_context(serving(App()))
        self.nginx = Nginx(bench.folder)
        with open(self.nginx.www / "big", "wb") as big:
            big.truncate(BIG)
        self.enter_context(self.nginx.running(LOCATIONS.format(token=TOKEN, app=self.app.server_port)))
        self.host = f"localhost:{self.nginx.https}"
        self.direct = Way(self.nginx.https, TOKEN, self.nginx.tls.ca, self.host)

    def _driver(self, *options) -> dict:
        events = self.bench.folder / "events"
        argv = [prefix() / "bin/proxy_driver", "--allow", self.host, "--ca-file", self.direct.ca, *options, self.host]
        with open(events, "w") as out:
            env = self.bench.wks.env | {"MY_KEY": TOKEN}
            process = self.enter_context(subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=out))
        self.callback(process.kill)
        wait_until(lambda: events.read_text().endswith("\n"), "proxy_driver to start")
        return json.loads(events.read_text())

    def passing(self) -> Way:
        return Way(self._driver()["ports"][self.host], TOKEN, self.direct.ca, self.host)

    def swapping(self) -> Way:
        self.bench.wks("secret", "add", "TOKEN", "--host", "localhost", "--from-env", "MY_KEY", env={"MY_KEY": TOKEN})
        ca = self.bench.folder / "authority.pem"
        started = self._driver("--secret", "TOKEN", "--authority", ca)
        return Way(started["ports"][self.host], started["env"][0].removeprefix("TOKEN="), ca, self.host)

    def mitmproxy(self) -> Way:
        folder = self.bench.folder
        (folder / "addon.py").write_text(ADDON.format(token=TOKEN))
        (port,) = free_ports(1)
        argv = [program("mitmdump"), "-q", "-s", folder / "addon.py", "--mode", f"reverse:https://{self.host}"]
        argv += ["--listen-host", "127.0.0.1", "--listen-port", str(port), "--set", f"confdir={folder}"]
        argv += ["--set", f"ssl_verify_upstream_trusted_ca={self.direct.ca}", "--set", "http2=false"]
        self.enter_context(daemon(argv, port))
        return Way(port, "PLACEHOLDER", folder / "mitmproxy-ca-cert.pem", self.host)


def in_turns(measure, rounds: int, unit: str, ways: dict[str, Way]) -> list[Sample]:
    """Alternates between the ways, so that a change in the machine's load falls on all of them."""
    rows = [[measure(way) for way in ways.values()] for _ in range(rounds)]
    return [Sample(label, values, unit) for label, values in zip(ways, zip(*rows))]


def request_rate(way: Way) -> float:
    report = subprocess.check_output([program("wrk"), "-t1", "-c16", "-d2s", *way.arguments("/private")], text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    return float(re.search(r"Requests/sec:\s*(\S+)", report)[1])


def download_rate(way: Way) -> float:
    argv = ["curl", "-fsS", "--http1.1", "--cacert", way.ca, "-o", "/dev/null", "-w", "%{speed_download}"]
    return float(subprocess.check_output([*argv, *way.arguments("/big")])) / 1e6


def request_time(way: Way, connection: http.client.HTTPSConnection) -> float:
    start = time.perf_counter()
    assert way.get(connection, "/private").read() == b"welcome"
    return (time.perf_counter() - start) * 1e6


def event_times(way: Way, app: App, count: int) -> list[float]:
    """From the moment that the server may send each event until the client has it."""
    times = []
    with contextlib.closing(way.connection()) as connection:
        response = way.get(connection, f"/events?count={count}")
        for number in range(count):
            start = time.perf_counter()
            if number:
                app.step.release()
            assert response.readline() + response.readline() == b"data: %d\n\n" % number
            times.append((time.perf_counter() - start) * 1e6)
    return times[1:]


def added(label: str, proxied: list[float], direct: list[float]) -> Comparison:
    usual = Sample("direct", direct).median
    return Comparison(Sample(label, [max(value - usual, 0) for value in proxied], "us"), MILLISECOND, at_most=1)


@case
def requests(bench: Bench) -> Iterator[Comparison]:
    with Rig(bench) as rig:
        ways = {"wks, swapping a secret": rig.swapping(), "mitmproxy, swapping a header": rig.mitmproxy()}
        yield Comparison(*in_turns(request_rate, 4, "requests/s", ways), at_least=10)


@case
def latency(bench: Bench) -> Iterator[Comparison]:
    with Rig(bench) as rig:
        ways = (rig.swapping(), rig.direct)
        kept = [(way, rig.enter_context(contextlib.closing(way.connection()))) for way in ways]
        rows = [[request_time(*each) for each in kept] for _ in range(2001)][1:]
        yield added("added to a kept-alive request", *zip(*rows))
        yield added("added to a streamed event", *(event_times(way, rig.app, 2001) for way in ways))


@case
def passing(bench: Bench) -> Iterator[Comparison]:
    with Rig(bench) as rig:
        ways = {"passed through": rig.passing(), "direct": rig.direct}
        yield Comparison(*in_turns(download_rate, 5, "MB/s", ways), at_least=0.25)
        yield Comparison(*in_turns(request_rate, 3, "requests/s", ways), at_least=0.25)


@case
def crowd(bench: Bench) -> Iterator[Comparison]:
    """Each of 999 open connections makes requests, with and without one more that never reads its download."""
    with Rig(bench) as rig:
        way = rig.swapping()
        others = [rig.enter_context(contextlib.closing(way.connection())) for _ in range(999)]

        def sweep() -> list[float]:
            return [request_time(way, connection) for connection in others]

        sweep()
        calm, stalled = [], []
        for _ in range(5):
            calm += sweep()
            with contextlib.closing(way.connection()) as slow, way.get(slow, "/big"):
                stalled += sweep()
        yield Comparison(
            Sample("a request, 1 of 1000 stalled", stalled, "us"), Sample("none stalled", calm, "us"), at_most=1.5
        )
