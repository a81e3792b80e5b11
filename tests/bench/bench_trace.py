"""The store and its readers. Events come from trace_driver, through the real recorder."""

import json
import random
import sqlite3
import subprocess
import time
from contextlib import closing
from typing import Iterator

from frame import Bench, Comparison, Sample, case, timed
from support.wks import prefix

TARGET_RATE = 100_000


def flood(bench: Bench, count: int, rate: int) -> tuple[str, int, float]:
    """Returns the run, how many of its events were stored, and the seconds that this took."""
    began = time.perf_counter()
    argv = [prefix() / "bin/trace_driver", "-n", str(count), str(rate)]
    run = subprocess.check_output(argv, env=bench.wks.env, text=True).strip()
    seconds = time.perf_counter() - began
    with closing(sqlite3.connect(bench.wks.home / "state/wks.db")) as db:
        sql = "SELECT count(*) FROM event JOIN run ON run = number WHERE id = ? AND kind != 'run'"
        (stored,) = db.execute(sql, (run,)).fetchone()
    return run, stored, seconds


@case
def store(bench: Bench) -> Iterator[Comparison]:
    """Offered a little faster than the target, for long enough that the queue cannot hide a slow store."""
    count = 1_000_000
    _, stored, seconds = flood(bench, count, TARGET_RATE * 5 // 4)
    target = Sample("the target", [TARGET_RATE], "events/s")
    yield Comparison(Sample("rate of storing", [stored / seconds], "events/s"), target, at_least=1)
    yield Comparison(Sample("stored", [stored], "events"), Sample("offered", [count], "events"), at_least=1)


@case
def follow(bench: Bench) -> Iterator[Comparison]:
    delays = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([prefix() / "bin/trace_driver"], env=bench.wks.env, text=True, **pipes) as driver:
        follower = bench.wks.start("trace", driver.stdout.readline().strip(), "--follow")
        for n in range(51):
            time.sleep(random.uniform(0, 0.2))
            began = time.perf_counter()
            print(json.dumps({"kind": "run", "event": "note", "text": f"note {n}"}), file=driver.stdin, flush=True)
            assert follower.stdout.readline().endswith(f"note {n}\n".encode())
            delays.append((time.perf_counter() - began) * 1000)
    follower.communicate()
    yield Comparison(Sample("from an event to --follow", delays[1:]), Sample("the target", [50]), at_most=1)


@case
def latest_page(bench: Bench) -> Iterator[Comparison]:
    run = flood(bench, 1000, TARGET_RATE)[0]

    def page(label: str) -> Sample:
        return timed(label, lambda: bench.wks("trace", run, "--last", "50"), rounds=40)

    small = page("the last 50 of a thousand events")
    with closing(sqlite3.connect(bench.wks.home / "state/wks.db")) as db:
        with db:
            for doubling in range(10):
                db.execute(
                    "INSERT INTO event SELECT run, seq + :n, parent + :n, time, kind, source, fields, data FROM event",
                    {"n": 1000 << doubling},
                )
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    yield Comparison(page("the last 50 of a million events"), small, at_most=2)
