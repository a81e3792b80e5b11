"""Runs the installed wks in a made-up home."""

import contextlib
import fcntl
import json
import os
import signal
import sqlite3
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Optional, Sequence, Union

from . import host
from .terminal import Terminal

Argument = Union[str, bytes, os.PathLike]
Overrides = Optional[Mapping[str, Optional[str]]]

TIMEOUT = 240  # enough to boot a template on a busy machine without KVM
IMAGE_TIMEOUT = 1500
GIT_NAME = "Test User"
GIT_EMAIL = "user@example.test"
GIT_CONFIG = f"""\
[user]
\tname = {GIT_NAME}
\temail = {GIT_EMAIL}
[init]
\tdefaultBranch = main
[protocol "file"]
\tallow = always
"""


def prefix() -> Path:
    """Where the wks under test is installed."""
    return Path(os.environ["WKS_TEST_PREFIX"])


def image_cache() -> Path:
    """Outlasts the tests, and is shared with others that run at the same time."""
    path = Path(os.environ["WKS_TEST_CACHE"], "images")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def has_added_packages(recipe: Path) -> bool:
    """Tests that add packages in the shared cache name jq among them."""
    tar = recipe.with_name(f"{os.readlink(recipe)}.tar")
    return b"usr/bin/jq\n" in subprocess.run(["tar", "-tf", tar], capture_output=True).stdout


def make_user(home: Path) -> dict[str, str]:
    """Makes a home folder with a git identity, and returns the whole environment of its user."""
    host.remove_tree(home)
    home.mkdir(parents=True)
    (home / ".gitconfig").write_text(GIT_CONFIG)
    return {
        "HOME": str(home),
        "PATH": f"{prefix() / 'bin'}:{host.SYSTEM_PATH}",
        "LANG": "C.UTF-8",
        "TERM": "xterm-256color",
        "TMPDIR": os.environ["TMPDIR"],
        "GIT_CONFIG_NOSYSTEM": "1",
    }


def network_env() -> dict[str, str]:
    """Pass as env= to a run that builds an image."""
    return {name: os.environ[name] for name in host.NETWORK_VARIABLES if name in os.environ}


@dataclass
class Result:
    """stdout and stderr are bytes; out and err are the same as text."""

    args: Sequence[Argument]
    returncode: int
    stdout: bytes
    stderr: bytes

    @property
    def out(self) -> str:
        return os.fsdecode(self.stdout)

    @property
    def err(self) -> str:
        return os.fsdecode(self.stderr)

    def json(self) -> Any:
        return json.loads(self.stdout)

    def json_lines(self) -> list[Any]:
        return [json.loads(line) for line in self.stdout.splitlines()]

    def __repr__(self) -> str:
        return f"{self.args} exited {self.returncode}\nout: {self.out[-3000:]!r}\nerr: {self.err[-3000:]!r}"


class Wks:
    """Call it to run wks. `home` is WKS_HOME; `cwd` and `env` are the defaults of every call."""

    def __init__(self, home: Path, cwd: os.PathLike, env: Mapping[str, str], tier: Optional[str] = None):
        self.binary = str(prefix() / "bin/wks")
        self.home = home
        self.cwd = cwd
        self.tier = tier
        self.env = {**env, "WKS_HOME": str(home), "WKS_POOL": "0"} | ({"WKS_ISOLATION": tier} if tier else {})
        self._terminals: list[Terminal] = []
        for folder in (home, home / "cache"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.path.lexists(home / "cache/images"):
            (home / "cache/images").symlink_to(image_cache())

    def __call__(
        self,
        *args: Argument,
        status: Optional[int] = 0,
        input: Union[str, bytes, None] = None,
        timeout: float = TIMEOUT,
        **options: Any,
    ) -> Result:
        """Runs to the end and asserts the exit status, unless status is None. Options are start()'s."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.start(*args, **options)
        try:
            out, err = process.communicate(None if input is None else os.fsencode(input), timeout)
        except subprocess.TimeoutExpired as late:
            process.kill()
            result = Result(args, process.wait(), late.stdout or b"", late.stderr or b"")
            raise AssertionError(f"killed after {timeout} s: {result}") from None
        result = Result(args, process.returncode, out or b"", err or b"")
        assert status in (None, result.returncode), f"expected status {status}: {result}"
        return result

    def sh(self, script: str, *flags: Argument, **options: Any) -> Result:
        """wks run FLAGS -- sh -ec SCRIPT"""
        return self("run", *flags, "--", "sh", "-ec", script, **options)

    def start(
        self, *args: Argument, cwd: Optional[os.PathLike] = None, env: Overrides = None, **options: Any
    ) -> subprocess.Popen:
        """Starts wks with no terminal. env adds variables, or with None removes them; the rest is Popen's."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [self.binary, *args],
            cwd=cwd or self.cwd,
            env=self._env(env),
            start_new_session=True,
            **(streams | options),
        )

    def spawn(self, *args: str, **options: Any) -> Terminal:
        """Starts wks on a terminal. Options are terminal()'s."""
        return self.terminal([self.binary, *args], **options)

    def terminal(
        self, argv: Sequence[str], cwd: Optional[os.PathLike] = None, env: Overrides = None, **size: int
    ) -> Terminal:
        """Starts any program on a terminal of rows= and columns=, with wks on its PATH."""
        self._terminals.append(Terminal(argv, cwd or self.cwd, self._env(env), **size))
        return self._terminals[-1]

    def configure(self, **settings: Any) -> None:
        """Replaces the user's config.json."""
        (self.home / "config.json").write_text(json.dumps(settings))

    def freeze(self, pid: int) -> None:
        """Stops a process between two writes to the store: one stopped within a write holds up every writer."""
        with contextlib.closing(sqlite3.connect(self.home / "state/wks.db", timeout=TIMEOUT)) as store:
            store.execute("BEGIN IMMEDIATE")
            os.kill(pid, signal.SIGSTOP)
            host.wait_until(lambda: host.is_stopped(pid), "the process to stop")

    def sandboxes(self) -> list[Path]:
        return sorted(self.home.glob("cache/sandboxes/*/"))

    def templates(self) -> list[Path]:
        return sorted(path for path in self.home.glob("cache/templates/*") if path.is_dir())

    def build_image(self) -> None:
        """Makes sure that the default image is in the cache. The first time takes minutes."""
        with open(image_cache().parent / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self("run", "--", "true", env=network_env(), timeout=IMAGE_TIMEOUT)

    def own_images(self, borrow: bool) -> Path:
        """Leaves the shared cache of images. With borrow, it keeps all but the images with added packages."""
        images = self.home / "cache/images"
        images.unlink()
        images.mkdir(mode=0o700)
        for path in image_cache().iterdir() if borrow else ():
            if path.suffix == ".image" and not has_added_packages(path):
                (images / path.name).symlink_to(os.readlink(path))
            elif path.suffix not in (".image", ".lock"):
                (images / path.name).symlink_to(path)
        return images

    def forget(self) -> None:
        """Removes settings, secrets, trust and runs; images, templates and the authority in them stay."""
        (self.home / "config.json").unlink(missing_ok=True)
        for path in self.home.glob("state/*"):
            if path.is_dir():
                host.remove_tree(path)
            elif path.name != "authority.pem":
                path.unlink()
        host.remove_tree(self.home / "secrets")
        host.remove_tree(self.home / "cache/sandboxes")
        host.remove_tree(self.home / "cache/kept")

    def close(self) -> None:
        for terminal in self._terminals:
            terminal.close()

    def _env(self, overrides: Overrides) -> dict[str, str]:
        return {k: v for k, v in {**self.env, **(overrides or {})}.items() if v is not None}


def wrap(wks: Wks, folder: Path, line: str) -> Wks:
    """From now on wks starts as the last words of this shell line."""
    script = folder / "wrapper"
    script.write_text(f'#!/bin/sh\nexec {line} {wks.binary} "$@"\n')
    script.chmod(0o755)
    wks.binary = str(script)
    return wks


def after(setup: str) -> str:
    return f"""sh -ec '{setup}; exec "$@"' sh"""
