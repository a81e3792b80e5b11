"""How long a run takes to start, and what a warm VM costs while it waits."""

import os
import pwd
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Callable, Iterator

from bench_ns import on_ns
from frame import Bench, Comparison, Sample, Skip, case, timed
from support import Wks, host
from support.wks import image_cache

SRT_PACKAGE = "@anthropic-ai/sandbox-runtime"
BWRAP = ("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "true")
SETTLE_SECONDS = 0.2
IDLE_SECONDS = 10


def process(wks: Wks, *argv: str) -> Callable[[], object]:
    """Starts wks and its peers in the same way."""
    return lambda: subprocess.run(argv, cwd=wks.cwd, env=wks.env, stdin=subprocess.DEVNULL, check=True)


def settle() -> None:
    time.sleep(SETTLE_SECONDS)


def warm(wks: Wks, rounds: int) -> Sample:
    def prepare() -> None:
        wks("pool", "warm")
        settle()

    wks.env["WKS_POOL"] = "1"
    wks.configure(pool={"size": 1})
    sample = timed("wks run -- true, warm", process(wks, wks.binary, "run", "--", "true"), rounds, prepare=prepare)
    assert wks("pool", "--json").json()["hit_rate"] == 1
    wks("daemon", "stop")
    return sample


def install_srt() -> str:
    """npm has the user's own settings, and trusts the authorities that the machine does."""
    folder = image_cache().parent / "srt"
    program = folder / "node_modules/.bin/srt"
    if missing := [name for name in ("npm", "socat", "rg") if not shutil.which(name)]:
        raise Skip(f"srt needs {', '.join(missing)}")
    if not program.exists():
        env = {**os.environ, "HOME": pwd.getpwuid(os.getuid()).pw_dir, "npm_config_cache": str(folder / "cache")}
        env["NODE_EXTRA_CA_CERTS"] = os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt")
        argv = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--fetch-retries=0", SRT_PACKAGE]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        if done.returncode:
            raise Skip(f"cannot install {SRT_PACKAGE}: {done.stderr[:300]}")
    return str(program)


@case
def warm_ns(bench: Bench) -> Iterator[Comparison]:
    wks = on_ns(bench)
    if not shutil.which("bwrap"):
        raise Skip("bubblewrap is not installed")
    ours = warm(wks, rounds=40)
    yield Comparison(ours, timed("bwrap --unshare-all true", process(wks, *BWRAP), 40, prepare=settle), at_most=3)
    yield Comparison(timed("srt true", process(wks, install_srt(), "true"), 10, prepare=settle), ours, at_least=20)


def on_vm(bench: Bench) -> Wks:
    bench.wks.env["WKS_ISOLATION"] = "vm"
    bench.wks.build_image()
    return bench.wks


@case
def vm(bench: Bench) -> Iterator[Comparison]:
    wks = on_vm(bench)
    run = process(wks, wks.binary, "run", "--", "true")

    def drop_templates() -> None:
        host.remove_tree(wks.home / "cache/templates")

    built = timed("wks run -- true, template built anew", run, rounds=3, warm_ups=0, prepare=drop_templates)
    assert wks("show", "--json").json()["start"] == "built"
    cloned = timed("wks run -- true, template restored", run, rounds=20, prepare=settle)
    assert wks("show", "--json").json()["start"] == "restored"
    yield Comparison(built, cloned, at_least=10)
    yield Comparison(built, warm(wks, rounds=20), at_least=50)


@case
def idle_vm(bench: Bench) -> Iterator[Comparison]:
    """Counts each VM with its supervisor. A burst of runs makes the pool grow."""
    wks = on_vm(bench)
    wks.env["WKS_POOL"] = "1"

    def pool_of(size: int) -> list[int]:
        wks.configure(pool={"size": size})
        host.wait_until(lambda: wks("pool", "--json").json()["ready"] == len(wks.sandboxes()) == size, "the pool")
        time.sleep(1)
        return [p.pid for p in host.processes(under=wks("pool", "--json").json()["pid"])]

    def pss(pids: list[int]) -> float:
        texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
        return sum(int(kb) for text in texts for kb in re.findall(r"^Pss:\s*(\d+)", text, re.M)) / 1024

    def cpu_seconds(pids: list[int]) -> float:
        fields = [host.stat_fields(Path(f"/proc/{pid}")) for pid in pids]
        return sum(int(user) + int(system) for user, system in (f[11:13] for f in fields)) / os.sysconf("SC_CLK_TCK")

    def idle_percent(pids: list[int]) -> float:
        before = cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        return 100 * (cpu_seconds(pids) - before) / IDLE_SECONDS

    def limited(label: str, values: list[float], limit: float, unit: str) -> Comparison:
        return Comparison(Sample(label, values, unit), Sample("the limit", [limit], unit), at_most=1)

    for run in [wks.start("run", "--", "true") for _ in range(6)]:
        assert run.wait() == 0
    three = pool_of(3)
    memory, disk = pss(three), wks("pool", "--json").json()["disk"]
    # Several samples, so that one late sync does not count as the cost of waiting.
    shares = [idle_percent(three) / 3 for _ in range(3)]
    yield limited("a further idle VM: PSS", [(memory - pss(pool_of(1))) / 2], 64, "MB")
    yield limited("a further idle VM: disk", [disk / 3 / 2**20], 2, "MB")
    yield limited("a further idle VM: CPU", shares, 0.2, "% of a core")
