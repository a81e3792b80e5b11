"""The dashboard on a terminal of 160 by 45, showing the trace of a busy build from trace_driver."""

import os
import random
import re
import select
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Iterator

from frame import Bench, Comparison, Sample, case
from support.terminal import Terminal
from support.wks import prefix

FIRST_SCREEN_MS, KEY_MS, MEMORY_MB = 50, 16, 30
PAGE_UP, FOLDED, UNFOLDED = "\x1b[5~", "\u25b8", "\u25be"
QUIET_SECONDS = 0.03


def target(value: float, unit: str = "ms") -> Sample:
    return Sample("the target", [value], unit)


@contextmanager
def build(bench: Bench, count: int, rate: int) -> Iterator[subprocess.Popen]:
    argv = [prefix() / "bin/trace_driver", "-n", str(count), str(rate)]
    with subprocess.Popen(argv, cwd=bench.repo, env=bench.wks.env, stdout=subprocess.PIPE) as driver:
        driver.stdout.readline()
        yield driver


def store_a_thousand(bench: Bench) -> None:
    with build(bench, 1000, 100_000):
        pass


def grow_to_a_million(bench: Bench) -> None:
    copy = "INSERT INTO event SELECT run, seq + :n, parent + :n, time, kind, source, fields, data FROM event"
    with closing(sqlite3.connect(bench.wks.home / "state/wks.db")) as db:
        with db:
            for doubling in range(10):
                db.execute(copy, {"n": 1000 << doubling})
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def dashboard(bench: Bench) -> Iterator[Terminal]:
    """Yields once rows of the trace are on the screen."""
    with closing(bench.wks.spawn(rows=45, columns=160)) as terminal:
        terminal.expect(r"part\d+\.o")
        yield terminal


def drain(terminal: Terminal) -> float:
    """Reads until the screen is at rest, and returns when it last changed."""
    last = time.perf_counter()
    while select.select([terminal.master], [], [], QUIET_SECONDS)[0]:
        os.read(terminal.master, 65536)
        last = time.perf_counter()
    return last


def press(terminal: Terminal, key: str) -> float:
    """Milliseconds until the whole answer is drawn, on a screen where nothing else moves."""
    began = time.perf_counter()
    terminal.send(key)
    assert select.select([terminal.master], [], [], 10)[0], f"no answer to {key!r}"
    return (drain(terminal) - began) * 1000


def status(terminal: Terminal, name: str) -> int:
    return int(re.search(rf"^{name}:\s*(\d+)", Path(f"/proc/{terminal.process.pid}/status").read_text(), re.M)[1])


def first_screen(bench: Bench, size: str) -> Sample:
    values = []
    for _ in range(21):
        began = time.perf_counter()
        with dashboard(bench):
            values.append((time.perf_counter() - began) * 1000)
    return Sample(f"first screen, {size} events", values[1:])


def browse(bench: Bench, size: str) -> list[Sample]:
    """Memory is the peak after all keys, and a search through the whole run."""
    with dashboard(bench) as terminal:
        terminal.send("1")
        drain(terminal)
        pages = [press(terminal, key) for key in ["g", "G", *[PAGE_UP] * 12] * 4][2:]
        leaps = [press(terminal, key) for key in "gG" * 20]
        terminal.send("/nowhere\r")
        terminal.expect("match")
        peak = status(terminal, "VmHWM") / 1024
    return [
        Sample(f"paging, {size} events", pages),
        Sample(f"first or last row, {size} events", leaps),
        Sample(f"peak memory, {size} events", [peak], "MB"),
    ]


@case
def million(bench: Bench) -> Iterator[Comparison]:
    store_a_thousand(bench)
    peers = [first_screen(bench, "a thousand"), *browse(bench, "a thousand")]
    grow_to_a_million(bench)
    samples = [first_screen(bench, "a million"), *browse(bench, "a million")]
    targets = [target(FIRST_SCREEN_MS), target(KEY_MS), target(KEY_MS), target(MEMORY_MB, "MB")]
    # A thousand events fit in the window, so only a million have to be read anew for a leap.
    for sample, bound, peer, ratio in zip(samples, targets, peers, (2, 2, 4, 3)):
        yield Comparison(sample, bound, at_most=1)
        yield Comparison(sample, peer, at_most=ratio)


def cpu_ms(terminal: Terminal) -> float:
    threads = Path(f"/proc/{terminal.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6


def idle_cpu(bench: Bench, size: str) -> Sample:
    with dashboard(bench) as terminal:
        terminal.pump(2)
        before = cpu_ms(terminal)
        terminal.pump(5)
        return Sample(f"CPU in 5 idle seconds, {size} events", [cpu_ms(terminal) - before])


@case
def idle(bench: Bench) -> Iterator[Comparison]:
    """No CPU is taken to mean a thousandth of one, since the ages of runs have to be redrawn."""
    store_a_thousand(bench)
    peer = idle_cpu(bench, "a thousand")
    grow_to_a_million(bench)
    sample = idle_cpu(bench, "a million")
    yield Comparison(sample, target(5), at_most=1)
    if peer.median:
        yield Comparison(sample, peer)


def fold_and_unfold(terminal: Terminal, label: str) -> Sample:
    """The answer to these keys can be told from rows that arrive meanwhile."""
    values = []
    terminal.send("1")
    for key, mark in [("-", FOLDED), ("+", UNFOLDED)] * 30:
        pause = time.perf_counter() + random.uniform(0.02, 0.1)
        while (left := pause - time.perf_counter()) > 0:
            if select.select([terminal.master], [], [], left)[0]:
                os.read(terminal.master, 65536)
        began, seen = time.perf_counter(), b""
        terminal.send(key)
        while mark.encode() not in seen:
            assert select.select([terminal.master], [], [], 10)[0], f"no answer to {key!r}"
            seen += os.read(terminal.master, 65536)
        values.append((time.perf_counter() - began) * 1000)
    return Sample(label, values)


@case
def flood(bench: Bench) -> Iterator[Comparison]:
    store_a_thousand(bench)
    with dashboard(bench) as terminal:
        peer = fold_and_unfold(terminal, "folding, a thousand events at rest")
    with build(bench, 10_000_000, 10_000) as driver:
        try:
            with dashboard(bench) as terminal:
                terminal.pump(2)
                sample = fold_and_unfold(terminal, "folding, 10,000 events a second")
                peak = Sample("peak memory, 10,000 events a second", [status(terminal, "VmHWM") / 1024], "MB")
        finally:
            driver.kill()
    yield Comparison(sample, target(KEY_MS), at_most=1)
    yield Comparison(sample, peer)
    yield Comparison(peak, target(MEMORY_MB, "MB"), at_most=1)
