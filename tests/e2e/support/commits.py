"""Runs git and pre-commit as the user of a wks."""

import os
import subprocess
from typing import Optional

from .repo import Repo
from .wks import TIMEOUT, Wks

PATH_WITHOUT_WKS = "/usr/bin:/bin"


def user_runs(wks: Wks, *argv: str, ok: bool = True, cwd: Optional[os.PathLike] = None, **env: str) -> str:
    """Returns stdout and stderr together, and asserts whether the program succeeded."""
    done = subprocess.run(
        argv,
        cwd=cwd or wks.cwd,
        env=wks.env | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=TIMEOUT,
    )
    output = os.fsdecode(done.stdout)
    assert (done.returncode == 0) == ok, f"{argv} exited {done.returncode}: {output}"
    return output


def assert_no_clutter(wks: Wks, repo: Repo) -> None:
    assert "refs/wks" not in repo.git("for-each-ref")
    assert not [*repo.path.glob(".git/wks*")]
    assert wks("ls", "--json").out.strip() in ("", "[]")
