"""Prediction against plain LRU on simulated workdays, and what the shell hooks cost."""

import shutil
import subprocess
import time
from typing import Iterator

from frame import Bench, Comparison, Sample, Skip, case
from support.wks import prefix
from workday import Event, workdays

SEEDS = range(20)
DAYS = 5
BUDGET = 3  # sandboxes, counting those being restored
TICK = 30  # seconds between two looks at the model when nothing happens
EPOCH = 1_700_000_000


def misses(events: list[Event], plans: list[list[str]], restore: float) -> int:
    """plans[i] ranks the sandboxes wanted after events[i]. A run that finds none fully restored is a miss."""
    pool: list[tuple[str, float]] = []
    count = 0
    for event, plan in zip(events, plans):
        if event.kind == "r":
            first = min((slot for slot in pool if slot[0] == event.repo), default=None)
            count += not first or first[1] > event.time
            if first:
                pool.remove(first)
        old, pool = sorted(pool), []
        for repo in plan[:BUDGET]:
            slot = next((slot for slot in old if slot[0] == repo), None)
            if slot:
                old.remove(slot)
            pool.append(slot or (repo, event.time + restore))
    return count


def lru_plans(events: list[Event]) -> list[list[str]]:
    plans, order = [], []
    for event in events:
        if event.kind == "r":
            order = [event.repo, *(repo for repo in order if repo != event.repo)]
        plans.append(order)
    return plans


def model_plans(events: list[Event]) -> list[list[str]]:
    text = "".join(f"{int((EPOCH + e.time) * 1000)} {e.kind} {e.repo} {e.program}\n" for e in events)
    lines = subprocess.check_output([prefix() / "bin/predict_driver"], input=text, text=True).splitlines()
    assert len(lines) == len(events)
    wishes = ([word.split("=") for word in line.split()] for line in lines)
    return [[repo for repo, count in wish for _ in range(int(count))] for wish in wishes]


def with_ticks(events: list[Event]) -> list[Event]:
    pairs = zip(events, events[1:])
    ticks = [Event(t, "-", "", "/") for a, b in pairs for t in range(int(a.time) + TICK, int(b.time), TICK)]
    return sorted(events + ticks, key=lambda event: event.time)


@case
def simulated(bench: Bench) -> Iterator[Comparison]:
    weeks = [with_ticks(workdays(seed, DAYS)) for seed in SEEDS]
    runs = [sum(event.kind == "r" for event in week) for week in weeks]
    print(f"  SIMULATED, not measured: {len(weeks)} seeds of {DAYS} workdays, 8 repos, {sum(runs)} runs")
    print(f"  the budget is {BUDGET} sandboxes; the figures are the share of runs that found none ready")
    plans = {"prediction": list(map(model_plans, weeks)), "LRU": list(map(lru_plans, weeks))}

    def sample(policy: str, restore: float) -> Sample:
        rates = [100 * misses(week, plan, restore) / n for week, plan, n in zip(weeks, plans[policy], runs)]
        return Sample(f"{policy}, a restore takes {restore:g} s", rates, "%")

    for restore in (1, 3):
        yield Comparison(sample("prediction", restore), sample("LRU", restore), at_most=0.5)


# All that a hook does for one command that also changes the folder, from Enter to the next prompt.
CYCLES = {
    "bash": "READLINE_LINE='ls -l'; for ((i = 0; i < N; i++)); do __wks_key enter; __wks_folder=; __wks_prompt; done",
    "zsh": "repeat N { __wks_entered 'ls -l'; __wks_folder=; __wks_prompt }",
    "fish": "for i in (seq N); __wks_entered 'ls -l'; __wks_done; set __wks_folder; __wks_prompt; end",
}


@case
def hook(bench: Bench) -> Iterator[Comparison]:
    if missing := [shell for shell in CYCLES if not shutil.which(shell)]:
        raise Skip(f"{' and '.join(missing)} not installed")
    for shell, cycle in CYCLES.items():
        load = "wks hook fish | source" if shell == "fish" else f'eval "$(wks hook {shell})"'

        def seconds(count: int) -> float:
            argv = [shell, "-ic", f"{load}; {cycle.replace(' N', f' {count}')}"]
            start = time.perf_counter()
            options = {"stdin": subprocess.DEVNULL, "capture_output": True, "start_new_session": True}
            subprocess.run(argv, cwd=bench.repo, env=bench.wks.env, check=True, **options)
            return time.perf_counter() - start

        seconds(1)
        costs = [(seconds(1001) - seconds(1)) * 1000 for _ in range(5)]
        assert b"d\tls\t" in (bench.wks.home / "state/activity/log").read_bytes()
        (bench.wks.home / "state/activity/log").unlink()
        yield Comparison(Sample(f"{shell} hook, one prompt", costs, "us"), Sample("1 ms", [1000], "us"), at_most=1)
