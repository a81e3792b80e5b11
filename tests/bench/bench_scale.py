"""Ten times the repo, the trace or the database may cost about ten times as much, and no more.

Processor time is that of every process that a command starts: git, the supervisor and the sandbox too.
Memory is the peak of the largest of them.
"""

import sqlite3
import subprocess
import sys
from contextlib import closing
from typing import Callable, Iterator

from bench_ns import on_ns
from bench_trace import TARGET_RATE, flood
from frame import Bench, Comparison, Sample, case
from support import Repo, Wks
from support.data import services
from support.wks import IMAGE_TIMEOUT, network_env

GROWTH_MAX = 12
Cost = tuple[float, float]  # milliseconds and megabytes
Costs = Iterator[tuple[str, Cost]]

# It adopts all that the line leaves behind. The shell forks once more, since a peak of memory survives exec.
METER = """
import ctypes, os, sys
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
line = '(sh -ec "$0" >/dev/null; echo $?) &'
os.spawnlp(os.P_WAIT, "sh", "sh", "-c", line, sys.argv[1])
seconds = peak = 0
while True:
    try:
        usage = os.wait3(0)[2]
    except ChildProcessError:
        break
    seconds += usage.ru_utime + usage.ru_stime
    peak = max(peak, usage.ru_maxrss)
print(seconds * 1000, peak / 1024)
"""
# Of each ten files, it edits eight and deletes one; and it adds one.
CHANGE = """
    for f in d*/*/*[2-9].txt; do echo more >>$f; done
    for f in d*/*/*1.txt; do echo "beside $f" >$f.new; done
    find . -name "*0.txt" -delete
"""


def cost(wks: Wks, line: str) -> Cost:
    done = subprocess.run([sys.executable, "-c", METER, line], cwd=wks.cwd, env=wks.env, capture_output=True)
    status, milliseconds, megabytes = done.stdout.split()
    assert status == b"0", f"{line}: {done.stderr!r}"
    return float(milliseconds), float(megabytes)


def growth(measure: Callable[[int], Costs], usual: int, things: str) -> Iterator[Comparison]:
    small = dict(measure(usual))
    for step, large in measure(10 * usual):
        for i, unit in enumerate(("ms of CPU", "MB")):
            top = Sample(f"{step}, {10 * usual:,} {things}", [large[i]], unit)
            yield Comparison(top, Sample(f"{step}, {usual:,} {things}", [small[step][i]], unit), at_most=GROWTH_MAX)


@case
def repo(bench: Bench) -> Iterator[Comparison]:
    wks = on_ns(bench)

    def measure(count: int) -> Costs:
        wks.cwd = tree = Repo(bench.folder / f"repo-{count}", wks.env).init()
        tree.git("config", "gc.auto", "0")
        files = "".join(f"M 644 inline d{i // 2500}/d{i // 50}/f{i}.txt\ndata 8\n{i:07}\n" for i in range(count))
        commit = f"commit refs/heads/main\ncommitter A <a@example.test> 1 +0000\ndata 0\n{files}"
        tree.git("fast-import", "--quiet", input=commit.encode())
        tree.git("reset", "-q", "--hard")

        yield "first run", cost(wks, "wks run -- true")
        yield "pool warm and a run", cost(wks, "export WKS_POOL=1; wks pool warm; wks run -- true; wks daemon stop")
        assert wks("show", "--json").json()["start"] == "warm"
        yield "run and collect", cost(wks, f"wks run -- sh -ec '{CHANGE}'")
        assert wks("show", "--json").json()["changes"]["files"] == count
        yield "wks diff", cost(wks, "wks diff")
        yield "wks apply", cost(wks, "wks apply")
        assert len(tree.status().splitlines()) == count

    yield from growth(measure, 5_000, "files")


def lengthen(bench: Bench, count: int) -> None:
    """Repeats the events of the store's only run until it has so many."""
    with closing(sqlite3.connect(bench.wks.home / "state/wks.db")) as db:
        (have,) = db.execute("SELECT max(seq) FROM event").fetchone()
        with db:
            for shift in range(have, count, have):
                db.execute(
                    "INSERT INTO event SELECT run, seq + :shift, parent + :shift, time, kind, source, fields, data"
                    " FROM event WHERE seq <= :have",
                    {"shift": shift, "have": have},
                )
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@case
def trace(bench: Bench) -> Iterator[Comparison]:
    run = flood(bench, 10_000, TARGET_RATE)[0]

    def measure(count: int) -> Costs:
        lengthen(bench, count)
        for name in ("text", "json", "asciicast", "otlp"):
            yield f"trace as {name}", cost(bench.wks, f"wks trace {run} --format {name}")
        yield "wks why", cost(bench.wks, f"wks why {run} /workspaces/repo/build/obj/part1.o")

    yield from growth(measure, 100_000, "events")


def changed_rows(bench: Bench, client: str, **service: dict[str, str]) -> Iterator[Comparison]:
    """The comparison is made as the run ends, so the run is measured with it."""
    wks = on_ns(bench)
    services(bench.repo, **service)

    def measure(count: int) -> Costs:
        bench.repo.write(
            "seed.sql",
            "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER);"
            f"WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {count})"
            " INSERT INTO t SELECT n, n FROM c;",
        )
        wks("run", "--", "true", env=network_env(), timeout=IMAGE_TIMEOUT)
        yield "run and compare", cost(wks, f"wks run -- {client} 'UPDATE t SET v = -v'")
        assert wks("show", "--json").json()["data"]["updated"] == count
        yield "wks db diff", cost(wks, "wks db diff; wks db diff --json; wks db diff --sql")

    yield from growth(measure, 20_000, "rows")


@case
def postgres(bench: Bench) -> Iterator[Comparison]:
    return changed_rows(bench, "psql -c", postgres={"seed": "seed.sql"})


@case
def sqlite(bench: Bench) -> Iterator[Comparison]:
    return changed_rows(bench, "sqlite3 app.db", sqlite={"path": "app.db", "seed": "seed.sql"})
