"""What the size of the working tree costs a warm run."""

import subprocess
import time
from typing import Iterator

from bench_ns import on_ns
from frame import Bench, Comparison, case, timed
from support import Repo

ROUNDS = 20
EDITED = 10


@case
def warm(bench: Bench) -> Iterator[Comparison]:
    """The edits come after `pool warm`, right before the run, so the run itself has to send them."""
    wks = on_ns(bench)
    wks.env["WKS_POOL"] = "1"

    def measure(count: int):
        repo = Repo(bench.folder / f"repo-{count}", wks.env).init()
        files = [repo / f"d{i // 2500}/d{i // 50}/f{i}.txt" for i in range(count)]
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{path.name}\n")
        repo.git("config", "gc.auto", "0")
        repo.commit()
        wks.cwd = repo

        def edit() -> None:
            for path in files[:: count // EDITED]:
                path.write_text(f"{time.time_ns()}\n")

        def prepare() -> None:
            wks("pool", "warm", timeout=600)
            # The last sandbox is still being taken down.
            time.sleep(0.5)
            edit()

        def command(*argv: str):
            return lambda: subprocess.run(argv, cwd=repo, env=wks.env, stdout=subprocess.DEVNULL, check=True)

        # A run builds the template at full priority; the pool would give way to any other load.
        wks("run", "--", "true", timeout=600)
        prepare()
        assert wks("run", "--", "cat", str(files[0].relative_to(repo))).stdout == files[0].read_bytes()
        label = f"{count:,} files, {EDITED} edited"
        run = timed(f"warm run, {label}", command("wks", "run", "-q", "--", "true"), ROUNDS, prepare=prepare)
        wks("pool", "drain")
        return run, timed(f"git status, {label}", command("git", "status"), ROUNDS, prepare=edit)

    small, _ = measure(50)
    large, status = measure(50_000)
    yield Comparison(large, small, at_most=3)
    yield Comparison(large, status, at_most=1)
