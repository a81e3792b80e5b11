"""The frame of `make bench`.

A file bench_AREA.py registers cases with @case. A case measures wks and its peer in the same run,
and yields one Comparison for each target.
"""

import math
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Optional, Sequence

from support import Repo, Wks


@dataclass(frozen=True)
class Sample:
    label: str
    values: Sequence[float]
    unit: str = "ms"

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def p95(self) -> float:
        """By nearest rank, so with fewer than 20 values it is the largest."""
        return sorted(self.values)[math.ceil(0.95 * len(self.values)) - 1]


@dataclass(frozen=True)
class Comparison:
    """The target bounds the ratio of the medians, top over bottom."""

    top: Sample
    bottom: Sample
    at_least: Optional[float] = None
    at_most: Optional[float] = None

    @property
    def ratio(self) -> float:
        return self.top.median / self.bottom.median

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or math.inf)

    @property
    def target(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        return " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None) or "none"


@dataclass(frozen=True)
class Bench:
    """What a case gets: an empty folder, a small repo, and a wks with no templates that runs in it."""

    folder: Path
    repo: Repo
    wks: Wks


class Skip(Exception):
    """Raised by a case that cannot run here, with the reason."""


Case = Callable[[Bench], Iterator[Comparison]]
CASES: dict[str, Case] = {}


def case(function: Case) -> Case:
    """Registers a case as AREA.FUNCTION."""
    CASES[f"{function.__module__.removeprefix('bench_')}.{function.__name__}"] = function
    return function


def timed(
    label: str,
    action: Callable[[], object],
    rounds: int,
    warm_ups: int = 1,
    prepare: Callable[[], object] = lambda: None,
) -> Sample:
    """Times action(). prepare() runs before each round, off the clock."""
    values = []
    for _ in range(warm_ups + rounds):
        prepare()
        start = time.perf_counter()
        action()
        values.append((time.perf_counter() - start) * 1000)
    return Sample(label, values[warm_ups:])


def in_turn(ours: Callable[[], float], theirs: Callable[[], float], rounds: int) -> tuple[list[float], list[float]]:
    """Takes both measures in each round, and swaps their order, so that neither load nor going first favours one."""
    values: tuple[list[float], list[float]] = ([], [])
    for number in range(rounds):
        for side in (1, 0) if number % 2 else (0, 1):
            values[side].append((ours, theirs)[side]())
    return values
