"""What a warm hook adds to a commit."""

import subprocess
import time
from typing import Iterator

from bench_ns import on_ns
from frame import Bench, Comparison, Sample, case, timed
from support import Repo

ROUNDS = 15
ALLOWED_MS = 50
SETTLE_SECONDS = 0.5
HOOKS = {"local": "exec true", "wks": "exec wks run -q --rm --staged --apply -- true"}


def compare(bench: Bench, count: int) -> Iterator[Comparison]:
    """A file is edited and added right before each commit. The pool refills and catches up by itself."""
    wks = on_ns(bench)
    wks.env["WKS_POOL"] = "1"
    repo = Repo(bench.folder / "project", wks.env).init()
    repo.git("config", "gc.auto", "0")
    repo.commit({f"d{i // 2500}/d{i // 50}/f{i}.txt": f"{i}\n" for i in range(count)})
    wks.cwd = repo
    wks("run", "--", "true", timeout=600)
    wks("pool", "warm", timeout=600)

    def prepare() -> None:
        while not any(row["ready"] for row in wks("pool", "--json").json()["repos"]):
            time.sleep(0.1)
        time.sleep(SETTLE_SECONDS + count / 10_000)
        repo.git("add", repo.write("d0/d0/f0.txt", f"{time.time_ns()}\n"))

    def commit() -> None:
        subprocess.run(["git", "commit", "-qm", "next"], cwd=repo, env=wks.env, stdin=subprocess.DEVNULL, check=True)

    values: dict[str, list[float]] = {name: [] for name in HOOKS}
    for _ in range(ROUNDS):
        for name, line in HOOKS.items():
            repo.write(".git/hooks/pre-commit", f"#!/bin/sh\n{line}\n", 0o755)
            values[name] += timed(name, commit, 1, warm_ups=0, prepare=prepare).values
    wks("daemon", "stop")
    local, ours = (Sample(f"commit, {name} hook, {count:,} files", values[name]) for name in HOOKS)
    yield Comparison(ours, local, at_most=1 + ALLOWED_MS / local.median)


@case
def small(bench: Bench) -> Iterator[Comparison]:
    yield from compare(bench, 200)


@case
def large(bench: Bench) -> Iterator[Comparison]:
    yield from compare(bench, 20_000)
