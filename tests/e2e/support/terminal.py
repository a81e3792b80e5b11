"""Drives a program on a pseudo-terminal."""

import errno
import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time
from typing import Mapping, Sequence, Union


class Terminal:
    """The program leads a session of its own, with the terminal as its controlling one."""

    def __init__(
        self, argv: Sequence[str], cwd: os.PathLike, env: Mapping[str, str], rows: int = 24, columns: int = 80
    ):
        self.master, self.slave = os.openpty()
        self.resize(rows, columns)
        self.initial_modes = self.modes()
        self._received = b""
        self._consumed = 0
        self.process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    @property
    def output(self) -> str:
        """All that has been read so far."""
        return self._received.decode(errors="replace")

    def modes(self) -> list:
        return termios.tcgetattr(self.master)

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def send(self, keys: Union[str, bytes]) -> None:
        os.write(self.master, os.fsencode(keys))

    def expect(self, pattern: str, timeout: float = 120) -> re.Match:
        """Waits for a regular expression to match what followed the previous match."""
        deadline = time.monotonic() + timeout
        while True:
            text = os.fsdecode(self._received[self._consumed :])
            if match := re.search(pattern, text):
                self._consumed += len(os.fsencode(text[: match.end()]))
                return match
            ended = self.process.poll() is not None
            assert self._read(0.1) or not ended, f"ended before {pattern!r}; the screen got {self.output!r}"
            assert time.monotonic() < deadline, f"no {pattern!r} in {timeout} s; the screen got {self.output!r}"

    def wait(self, timeout: float = 120) -> int:
        """Reads to the program's end and returns its status, negative for a signal."""
        deadline = time.monotonic() + timeout
        while self.process.poll() is None:
            assert time.monotonic() < deadline, f"still running after {timeout} s: {self.output!r}"
            self._read(0.05)
        while self._read(0.05):
            pass
        return self.process.returncode

    def pump(self, seconds: float) -> None:
        """Reads for that long."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._read(0.05)

    def close(self) -> None:
        if self.master < 0:
            return
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)
        self.master = self.slave = -1

    def _read(self, timeout: float) -> bool:
        if not select.select([self.master], [], [], timeout)[0]:
            return False
        try:
            data = os.read(self.master, 65536)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return False
        self._received += data
        return bool(data)
