"""The machine that the tests run on: its processes, folders and tiers."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable, Optional, TypeVar

T = TypeVar("T")

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# What wks may need to reach the package mirror while it builds an image.
NETWORK_VARIABLES = (
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "APT_CONFIG"),
)
VM_TIERS = ("emulated", "kvm")
TIERS = ("ns", *VM_TIERS)


def chosen_tiers() -> list[str]:
    """The tiers that WKS_TEST_TIERS names, or all of them."""
    names = os.environ.get("WKS_TEST_TIERS", "").replace(",", " ").split()
    if unknown := set(names) - set(TIERS):
        raise SystemExit(f"WKS_TEST_TIERS names {', '.join(unknown)}; the tiers are {', '.join(TIERS)}")
    return names or list(TIERS)


def why_unusable(tier: str) -> Optional[str]:
    if tier != "kvm":
        return None
    if not re.search(r"^flags\s*:.*\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text(), re.M):
        return "KVM is not usable here: the CPU reports neither vmx nor svm"
    try:
        os.close(os.open("/dev/kvm", os.O_RDWR))
    except OSError as error:
        return f"KVM is not usable here: {error}"
    return None


def wait_until(condition: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return value


def read_line(stream: IO[bytes], timeout: float = 240) -> bytes:
    """Reads one line from a pipe without reading past it."""
    os.set_blocking(stream.fileno(), False)
    line = b""

    def complete() -> bool:
        nonlocal line
        while not line.endswith(b"\n"):
            try:
                byte = os.read(stream.fileno(), 1)
            except BlockingIOError:
                return False
            assert byte, f"the output ended after {line!r}"
            line += byte
        return True

    wait_until(complete, "a line of output", timeout)
    os.set_blocking(stream.fileno(), True)
    return line


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    argv: tuple[str, ...]

    @property
    def is_qemu(self) -> bool:
        return bool(self.argv) and "qemu-system" in self.argv[0]

    @property
    def is_sandbox(self) -> bool:
        """QEMU, or the init of an ns sandbox."""
        return self.is_qemu or self.argv[:1] == ("init",)

    @property
    def is_supervisor(self) -> bool:
        return self.argv[1:2] == ("supervise",)

    def status(self) -> dict[str, str]:
        lines = Path(f"/proc/{self.pid}/status").read_text(errors="replace").splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def alive(self) -> bool:
        try:
            return self.status()["State"][0] not in "ZX"
        except OSError:
            return False


def stat_fields(task: Path) -> list[str]:
    """The fields in the stat file of a folder of /proc, from the state on. The name before them may hold anything."""
    return (task / "stat").read_bytes().rpartition(b")")[2].decode().split()


def is_stopped(pid: int) -> bool:
    """Whether a stop signal has reached every thread."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return all(stat_fields(task)[0] == "T" for task in Path(f"/proc/{pid}/task").iterdir())
    return False


def _all_processes() -> list[Process]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            state, parent = stat_fields(Path("/proc", pid))[:2]
            argv = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[:-1]
            if state != "Z":
                found.append(Process(int(pid), int(parent), tuple(map(os.fsdecode, argv))))
    return found


def processes(under: Optional[int] = None) -> list[Process]:
    """The living descendants of a process; by default all that the tests started, orphans included."""
    everything = _all_processes()
    parents = {under or int(os.environ.get("WKS_TEST_RUNNER", os.getpid()))}
    found: list[Process] = []
    while children := [p for p in everything if p.parent in parents]:
        found += children
        parents = {p.pid for p in children}
    return [p for p in found if p.pid != os.getpid()]


def end_descendants(spare: frozenset[int] = frozenset(), under: Optional[int] = None) -> None:
    def all_gone() -> bool:
        left = [p for p in processes(under) if p.pid not in spare]
        for process in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        return not left

    wait_until(all_gone, "the processes that the tests started to end")


def remove_tree(path: Path) -> None:
    """Removes a folder if it exists, read-only and sandboxes' parts included."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        subprocess.run(["chmod", "-Rf", "u+rwX", path], check=False)
        shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        # What an ns sandbox wrote belongs to the user's subordinate ids.
        subprocess.run(["unshare", "--map-auto", "--map-root-user", "rm", "-rf", path], check=True)
