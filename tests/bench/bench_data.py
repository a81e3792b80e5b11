"""What a branch of a PostgreSQL database costs, with pgbench's data at two sizes."""

import re
import subprocess
from dataclasses import replace
from typing import Iterator

from bench_ns import on_ns
from bench_start import on_vm, settle, warm
from frame import Bench, Comparison, Sample, case, timed
from support import Wks, host
from support.data import services
from support.wks import IMAGE_TIMEOUT, network_env

SCALES = {"100 MB": 7, "1 GB": 68}
FIRST_QUERY = "SELECT abalance FROM pgbench_accounts WHERE aid = 4242"


def fill(bench: Bench, size: str) -> None:
    """Builds the template, in place of any earlier one."""
    bench.wks.env["WKS_POOL"] = "0"
    host.remove_tree(bench.wks.home / "cache/templates")
    services(bench.repo, postgres={"databases": ["app"], "migrate": f"pgbench -q -i -I dtGp -s {SCALES[size]}"})
    bench.repo.commit()
    bench.wks("run", "--", "true", env=network_env(), timeout=4 * IMAGE_TIMEOUT)


def spread_update(size: str) -> str:
    """100 rows, each in a block of its own."""
    return f"UPDATE pgbench_accounts SET abalance = 1 WHERE aid IN (SELECT generate_series(1, 100) * {SCALES[size] * 1000})"


def first_query(wks: Wks, size: str) -> Sample:
    """The clock stops at the answer, not at the run's end."""
    runs: list[subprocess.Popen] = []

    def finish() -> None:
        while runs:
            assert runs.pop().wait() == 0

    def prepare() -> None:
        finish()
        host.wait_until(lambda: len(wks.sandboxes()) <= 1, "the last sandbox to go")
        wks("pool", "warm")
        settle()

    def query() -> None:
        runs.append(wks.start("run", "--", "psql", "-Atc", FIRST_QUERY))
        assert host.read_line(runs[-1].stdout) == b"0\n"

    wks.env["WKS_POOL"] = "1"
    wks.configure(pool={"size": 1})
    sample = timed(f"wks run -- psql, warm, {size}", query, rounds=7, prepare=prepare)
    finish()
    assert wks("pool", "--json").json()["hit_rate"] == 1
    wks("daemon", "stop")
    wks.env["WKS_POOL"] = "0"
    return sample


def inside(wks: Wks, script: str) -> str:
    return wks("exec", "k", "--", "sh", "-ec", script, timeout=IMAGE_TIMEOUT).out


def diff_of_100_rows(wks: Wks, size: str) -> Sample:
    """Leaves the run k, with a dump from before the update."""

    def diff() -> None:
        assert "pgbench_accounts" in wks("db", "diff", "k", "--json").out

    wks("run", "--keep", "--name", "k", "--", "true")
    inside(wks, f"pg_dump -f /tmp/before; psql -c '{spread_update(size)}'")
    return timed(f"wks db diff, 100 rows of {size}", diff, rounds=7)


def dump_and_compare(wks: Wks, size: str) -> Sample:
    """The reference's dump is there already, which favours the peer."""

    def compare() -> None:
        assert inside(wks, "pg_dump | diff /tmp/before - | grep -c '^> [0-9]'") == "100\n"

    return timed(f"pg_dump and diff, {size}", compare, rounds=2, warm_ups=0)


def copy_by_template(wks: Wks) -> Sample:
    line = r"psql -d postgres -c '\timing' -c 'CREATE DATABASE c TEMPLATE app'; dropdb c"
    times = [float(re.findall(r"Time: ([0-9.]+)", inside(wks, line))[0]) for _ in range(3)]
    return Sample("CREATE DATABASE ... TEMPLATE, 1 GB", times)


@case
def postgres(bench: Bench) -> Iterator[Comparison]:
    wks = on_ns(bench)
    fill(bench, "100 MB")
    small_query, small_diff = first_query(wks, "100 MB"), diff_of_100_rows(wks, "100 MB")
    yield Comparison(dump_and_compare(wks, "100 MB"), small_diff)
    wks("rm", "--force", "k")

    fill(bench, "1 GB")
    large_query = first_query(wks, "1 GB")
    yield Comparison(large_query, small_query, at_most=1.2)
    large_diff = diff_of_100_rows(wks, "1 GB")
    yield Comparison(large_diff, small_diff, at_most=1.5)
    yield Comparison(dump_and_compare(wks, "1 GB"), large_diff, at_least=20)
    yield Comparison(copy_by_template(wks), large_query, at_least=20)
    wks("rm", "--force", "k")


@case
def untouched(bench: Bench) -> Iterator[Comparison]:
    wks = on_ns(bench)
    services(bench.repo)
    bench.repo.commit()
    wks("run", "--", "true", env=network_env(), timeout=IMAGE_TIMEOUT)
    without = warm(wks, rounds=20)
    fill(bench, "100 MB")
    beside = warm(wks, rounds=20)
    added = replace(beside, label="added to wks run -- true", values=[v - without.median for v in beside.values])
    yield Comparison(added, Sample("the allowance", [20]), at_most=1)


@case
def vm_disk(bench: Bench) -> Iterator[Comparison]:
    """All that the branch has on disk counts, with its pages written out and after a diff."""
    wks = on_vm(bench)
    for size in ["100 MB"] if host.why_unusable("kvm") else SCALES:
        fill(bench, size)
        wks("run", "--keep", "--name", "k", "--", "psql", "-c", spread_update(size), "-c", "CHECKPOINT")
        inside(wks, "sync")
        used = sum(path.lstat().st_blocks * 512 for sandbox in wks.sandboxes() for path in sandbox.rglob("*"))
        branch = Sample(f"a branch of {size} with 100 updates", [used / 1e6], "MB")
        yield Comparison(branch, Sample("the allowance", [50], "MB"), at_most=1)
        wks("rm", "--force", "k")
