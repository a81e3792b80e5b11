"""Drives the dashboard in a tmux server of its own.

    with Dashboard(wks) as board:
        board.keys("2", "Down")
        board.wait_for("example.test")

A question ignores keys that were sent before it appeared, so wait for it first.
"""

import re
import shutil
import subprocess
import tempfile
import time
from typing import Callable, Optional, Sequence, Union

from .wks import Overrides, Wks

CONFIG = """\
set -g status off
set -g escape-time 0
set -g remain-on-exit on
set -g default-terminal tmux-256color
"""
Wanted = Union[str, re.Pattern, Callable[[str], object]]


def matches(wanted: Wanted, screen: str) -> bool:
    if isinstance(wanted, str):
        return wanted in screen
    return bool(wanted.search(screen) if isinstance(wanted, re.Pattern) else wanted(screen))


class Dashboard:
    """Runs `wks` and waits for its first screen, or runs argv. env adds variables, or with None removes them."""

    def __init__(
        self, wks: Wks, columns: int = 80, rows: int = 24, env: Overrides = None, argv: Optional[Sequence[str]] = None
    ):
        self._folder = tempfile.mkdtemp(prefix="tmux")
        self._env = wks.env
        with open(f"{self._folder}/config", "w") as config:
            config.write(CONFIG)
        variables = {**wks.env, "TERM": "tmux-256color", **(env or {})}
        command = ["env", "-i", *(f"{k}={v}" for k, v in variables.items() if v is not None), *(argv or [wks.binary])]
        self.tmux("new-session", "-d", "-x", str(columns), "-y", str(rows), "-c", str(wks.cwd), *command)
        self.pid = int(self.ask("pane_pid"))
        if not argv:
            self.wait_for("q quit")

    def __enter__(self) -> "Dashboard":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tmux(self, *words: str) -> str:
        argv = ["tmux", "-u", "-S", f"{self._folder}/socket", "-f", f"{self._folder}/config", *words]
        done = subprocess.run(argv, env=self._env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        assert done.returncode == 0, f"tmux {words}: {done.stderr!r}"
        return done.stdout.decode(errors="replace")

    def ask(self, variable: str) -> str:
        """One of tmux's format variables, such as alternate_on."""
        return self.tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def keys(self, *keys: str) -> None:
        """By tmux's names: "j", "Enter", "Escape", "C-d", "NPage", "Space"."""
        self.tmux("send-keys", "--", *keys)

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-H", *(f"{byte:x}" for byte in text.encode()))

    def paste(self, text: str) -> None:
        self.tmux("set-buffer", "--", text, ";", "paste-buffer", "-p")

    def click(self, x: int, y: int, times: int = 1) -> None:
        """Columns and rows count from 0."""
        self.type(f"\x1b[<0;{x + 1};{y + 1}M\x1b[<0;{x + 1};{y + 1}m" * times)

    def click_on(self, text: str, times: int = 1) -> None:
        """Waits for text, which must have no wide character to its left, and clicks on it."""
        lines = self.wait_for(text).splitlines()
        y = next(y for y, line in enumerate(lines) if text in line)
        self.click(lines[y].index(text), y, times)

    def wheel(self, x: int, y: int, steps: int) -> None:
        """Negative steps go up."""
        self.type(f"\x1b[<{64 if steps < 0 else 65};{x + 1};{y + 1}M" * abs(steps))

    def resize(self, columns: int, rows: int) -> None:
        self.tmux("resize-window", "-x", str(columns), "-y", str(rows))

    def screen(self, colours: bool = False) -> str:
        """With colours, it has the escape sequences for them and for attributes."""
        return self.tmux("capture-pane", "-p", *(["-e"] if colours else []))

    def wait_for(self, *wanted: Wanted, colours: bool = False, timeout: float = 60) -> str:
        """Returns the first screen that has each text, matches each pattern and satisfies each function."""
        deadline = time.monotonic() + timeout
        while True:
            screen = self.screen(colours)
            if all(matches(one, screen) for one in wanted):
                return screen
            assert time.monotonic() < deadline, f"no {wanted} in {timeout} s on:\n{screen}"
            time.sleep(0.02)

    def wait_gone(self, wanted: Wanted, timeout: float = 60) -> str:
        return self.wait_for(lambda screen: not matches(wanted, screen), timeout=timeout)

    def close(self) -> None:
        if self._folder:
            self.tmux("kill-server")
            shutil.rmtree(self._folder)
            self._folder = ""
