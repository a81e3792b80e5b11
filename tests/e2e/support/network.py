"""A live sandbox to type commands into, and a wks that is set up to reach the test servers."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from . import host
from .servers import Servers
from .wks import TIMEOUT, Argument, Result, Wks

DONE = "-- done with status "


@dataclass(frozen=True)
class Reply:
    status: int  # 0 if no response came
    body: str
    issuer: str  # of the server's certificate


class Shell:
    """`wks run -- bash`, so that one sandbox serves many checks and the test can act between them."""

    def __init__(self, wks: Wks, *flags: Argument, **options: Any):
        self.process = wks.start("run", *flags, "--", "bash", stdin=subprocess.PIPE, **options)
        self("true")

    def __call__(self, script: str, status: Optional[int] = 0) -> str:
        self.begin(script)
        return self.wait(status)

    def begin(self, script: str) -> None:
        """Starts a script, which stops at its first failure."""
        line = f'(set -e; eval {shlex.quote(script)}) </dev/null 2>&1; printf "\\n%s\\n" "{DONE}$?"\n'
        self.process.stdin.write(os.fsencode(line))
        self.process.stdin.flush()

    def line(self, timeout: float = TIMEOUT) -> str:
        try:
            return os.fsdecode(host.read_line(self.process.stdout, timeout))
        except AssertionError as error:
            self.process.kill()
            raise AssertionError(f"{error}; wks said {self.process.communicate(timeout=30)[1]!r}") from None

    def wait(self, status: Optional[int] = 0) -> str:
        """Returns the rest of the script's stdout and stderr, and asserts its status unless that is None."""
        output = ""
        while not (line := self.line()).startswith(DONE):
            output += line
        self.status = int(line.removeprefix(DONE))
        assert status in (None, self.status), f"exited {self.status}: {output[-3000:]}"
        return output.removesuffix("\n")

    def curl(self, arguments: str) -> Reply:
        self.begin_curl(arguments)
        return self.reply()

    def begin_curl(self, arguments: str) -> None:
        self.begin(f"curl -sS -m 100 -w '\\n--reply %{{http_code}}\\n%{{certs}}' {arguments}")

    def reply(self) -> Reply:
        body, _, rest = self.wait(None).rpartition("\n--reply ")
        status, *certificates = rest.splitlines()
        return Reply(int(status), body, next((line for line in certificates if line.startswith("Issuer:")), ""))

    def end(self) -> Result:
        out, err = self.process.communicate(b"exit 0\n", TIMEOUT)
        result = Result(self.process.args, self.process.returncode, out, err)
        assert result.returncode == 0, result
        return result


class Network:
    """`http` is nginx as the sandbox names it with no route. The repo holds the test authority as ca.pem."""

    def __init__(self, wks: Wks, servers: Servers, token: str):
        self.wks = wks
        self.servers = servers
        self.app = servers.app
        self.token = token
        self.http = f"host.wks.internal:{servers.http}"
        self.https = f"host.wks.internal:{servers.https}"
        self.settings: dict[str, Any] = {}
        servers.reset(token)
        self.configure(caFile=str(servers.tls.ca))
        Path(wks.cwd, "ca.pem").write_bytes(servers.tls.ca.read_bytes())

    def configure(self, **settings: Any) -> None:
        """Adds to the user's settings."""
        self.settings |= settings
        self.wks.configure(**self.settings)

    def route(self, *names: str) -> None:
        self.configure(routes=self.settings.get("routes", {}) | self.servers.routes(*names))

    def add_secret(self, name: str = "TOKEN") -> None:
        """Routes the name api.test, and binds `token` to it from the variable MY_KEY. Runs get it."""
        self.route("api.test")
        self.wks.env["MY_KEY"] = self.token
        self.wks("secret", "add", name, "--host", "api.test", "--from-env", "MY_KEY")
        self.configure(secrets=[name])

    def shell(self, *flags: Argument, **options: Any) -> Shell:
        return Shell(self.wks, *flags, **options)

    def log(self, **wanted: Any) -> list[dict[str, Any]]:
        """The last run's decisions that have these values."""
        events = self.wks("net", "log", "--json").json_lines()
        return [event for event in events if all(event.get(key) == wanted[key] for key in wanted)]
