"""What the ns tier costs beside the host."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Callable, Iterator

from frame import Bench, Comparison, Sample, Skip, case, in_turn
from support import Repo, Wks

SOURCE = Path(__file__).resolve().parents[2]
MEGABYTES = 1000
BUILD_FLAGS = os.environ.get("WKS_TEST_CFLAGS", "-O2 -g")
BUILD_ROUNDS = int(os.environ.get("WKS_TEST_ROUNDS", "6"))
MAKE = f"make -s -j{os.cpu_count()} CFLAGS='{BUILD_FLAGS}' >&2"


def on_ns(bench: Bench) -> Wks:
    wks = bench.wks
    wks.env["WKS_ISOLATION"] = "ns"
    tier = next(t for t in wks("doctor", "--json", status=None).json()["tiers"] if t["name"] == "ns")
    if not tier["ok"]:
        raise Skip(tier["detail"])
    wks.build_image()
    return wks


@case
def cat(bench: Bench) -> Iterator[Comparison]:
    wks = on_ns(bench)

    def rate(middle: str) -> float:
        size = MEGABYTES * 10**6
        line = f"dd if=/dev/zero bs=1MB count={MEGABYTES} status=none | {middle} | wc -c"
        start = time.perf_counter()
        assert int(subprocess.check_output(line, shell=True, cwd=wks.cwd, env=wks.env)) == size
        return MEGABYTES / (time.perf_counter() - start)

    inside, outside = in_turn(lambda: rate("wks run -q -- cat"), lambda: rate("cat"), 5)
    pipe = Sample("cat on the host", outside, "MB/s")
    yield Comparison(Sample("wks run -- cat", inside, "MB/s"), pipe, at_least=min(0.2, 300 / pipe.median))


def sources(bench: Bench, wks: Wks) -> Repo:
    checkout = Repo(bench.folder / "wks", wks.env).init()
    shutil.copytree(SOURCE, checkout, symlinks=True, dirs_exist_ok=True)
    checkout.commit()
    wks.cwd = checkout
    wks.build_image()
    return checkout


def image_root(wks: Wks) -> Path:
    """The unpacked image that runs start from. The cache holds others, some without dpkg."""
    packages = wks("run", "--", "cat", "/var/lib/dpkg/status").stdout
    lists = (wks.home / "cache/images").resolve().glob("*/root/var/lib/dpkg/status")
    return next(path for path in lists if path.read_bytes() == packages).parents[3]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@case
def tracing(bench: Bench) -> Iterator[Comparison]:
    wks = on_ns(bench)

    def compare(what: str, rounds: int, measure: Callable[[dict[str, str]], float], unit: str) -> Comparison:
        on, off = in_turn(lambda: measure({}), lambda: measure({"WKS_TRACE": "0"}), rounds)
        return Comparison(Sample(f"{what}, traced", on, unit), Sample(f"{what}, WKS_TRACE=0", off, unit), at_most=1.1)

    def warm(env: dict[str, str]) -> float:
        wks("pool", "warm")
        time.sleep(0.2)
        return 1000 * seconds(lambda: wks("run", "--", "true", env=env))

    wks.env["WKS_POOL"] = "1"
    wks.configure(pool={"size": 1})
    yield compare("wks run -- true, warm", 30, warm, "ms")
    wks("daemon", "stop")
    wks.env["WKS_POOL"] = "0"
    sources(bench, wks)
    yield compare("make", BUILD_ROUNDS, lambda env: seconds(lambda: wks.sh(MAKE, env=env, timeout=3600)), "s")


@case
def build(bench: Bench) -> Iterator[Comparison]:
    """The host's compiler is not the image's, so the host's side is a bare chroot into the same image."""
    wks = on_ns(bench)
    checkout = sources(bench, wks)

    root = image_root(wks)

    def on_host() -> float:
        script = 'mount --rbind /dev "$1/dev"; mount --bind "$2" "$1/tmp"; exec unshare -R "$1" -w /tmp sh -c "$3"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh", root, checkout, MAKE]
        taken = seconds(lambda: subprocess.run(command, env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}, check=True))
        checkout.git("clean", "-fdxq")
        return taken

    inside, outside = in_turn(lambda: seconds(lambda: wks.sh(MAKE, timeout=3600)), on_host, BUILD_ROUNDS)
    yield Comparison(Sample("wks run -- make", inside, "s"), Sample("make on the host", outside, "s"), at_most=1.1)
