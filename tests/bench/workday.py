"""Simulated workdays: what one developer's shell and runs might look like, from a seed.

The habits are guesses at what is plausible, not measurements, and know nothing of the model.
"""

import random
from dataclasses import dataclass

REPOS = [f"/repos/{name}" for name in "abcdefgh"]
DAY = 86400
CHORES = ["ls", "git", "cat", "grep", "less"]


@dataclass(frozen=True)
class Event:
    time: float  # seconds
    kind: str  # r: a run starts; the others are the hook's c, t and d
    program: str
    repo: str


class Developer:
    def __init__(self, seed: int):
        self.dice = dice = random.Random(seed)
        self.events: list[Event] = []
        self.now = 0.0
        self.key = dice.uniform(0.12, 0.25)
        self.favourites = dice.sample(REPOS, len(REPOS))
        self.aliased = set(dice.sample(REPOS, 3))
        self.commit_hooked = set(dice.sample(REPOS, 3))
        self.fanned_out = set(dice.sample(REPOS, 2))
        self.repo = self.favourites[0]

    def note(self, kind: str, program: str = "") -> None:
        self.events.append(Event(self.now, kind, program, self.repo))

    def pause(self, median: float) -> None:
        self.now += median * self.dice.lognormvariate(0, 0.8)

    def command(self, program: str, keys_left: int, seconds: float, runs: int = 0) -> None:
        """keys_left are typed after the program can be recognised. History saves the typing."""
        recalled = self.dice.random() < 0.35
        self.note("t", program)
        self.now += self.dice.uniform(0.15, 0.6) if recalled else keys_left * self.key
        for _ in range(runs):
            self.now += 0.05
            self.note("r")
        self.pause(seconds)
        self.note("d", program)

    def test(self) -> None:
        way = self.dice.random()
        if way < 0.15:  # from an editor, which no hook sees
            self.note("r")
            self.pause(15)
        elif way < 0.3 and self.repo in self.fanned_out:
            self.command("matrix.sh", 1, 40, runs=3)
        elif way < 0.8 and self.repo in self.aliased:
            self.command("t", 1, 15, runs=1)
        else:
            self.command("wks-run", self.dice.randint(10, 30), 15, runs=1)

    def task(self) -> None:
        self.repo = self.dice.choices(self.favourites, [1 / (rank + 1) for rank in range(len(REPOS))])[0]
        self.note("c")
        only_reading = self.dice.random() < 0.25
        for _ in range(1 + int(self.dice.expovariate(1 / 3))):
            for _ in range(self.dice.randint(0, 3)):
                self.pause(4)
                self.command(self.dice.choice(CHORES), self.dice.randint(1, 15), 1)
            if self.dice.random() < 0.5:
                self.command("vim", 12, 120)
            else:
                self.pause(120)
            self.pause(2)
            if not only_reading:
                self.test()
        if not only_reading and self.dice.random() < 0.6:
            self.pause(8)
            self.command("git-commit", self.dice.randint(1, 50), 5, runs=int(self.repo in self.commit_hooked))

    def work(self, day: int) -> None:
        self.now = day * DAY + self.dice.uniform(8, 10) * 3600
        end = self.now + 8 * 3600
        while self.now < end:
            self.task()
            self.pause(1800 if self.dice.random() < 0.12 else 30)
        self.favourites.insert(0, self.favourites.pop(self.dice.choice([0, 0, 0, 1, 2, 4])))


def workdays(seed: int, days: int) -> list[Event]:
    developer = Developer(seed)
    for day in range(days):
        developer.work(day)
    return developer.events
