"""Prints a picture of the dashboard as SVG. `make screenshot` puts it in man/dashboard.svg."""

import os
import pwd
import sys
import tempfile
from pathlib import Path

import scene
import svg
from support import host
from support.dashboard import Dashboard
from support.models import mock_models

COLUMNS, ROWS = 120, 30


def pose(board: Dashboard) -> None:
    """Claude Code runs many helpers of its own, so only the branches that tell the story are open."""
    board.click_on("fix-total")
    board.wait_for("The total left out")
    board.keys("1", "-")
    board.wait_for("Make the tests pass", "turn 1")
    for branch, within in (
        ("turn 1", "Bash ./test.sh"),
        ("turn 2", "Bash sed"),
        ("turn 3", "Bash sqlite3"),
        ("turn 4", "Bash curl"),
        ("Bash curl", "DENY"),
    ):
        board.click_on(branch)
        board.keys("Space")
        board.wait_for(within)
    board.wait_for("1 request waiting", "end: exit 0")


def capture(folder: Path) -> str:
    wks = scene.new_user(folder)
    with mock_models() as models:
        scene.play(wks, models)
    with Dashboard(wks, COLUMNS, ROWS) as board:
        pose(board)
        return board.tmux("capture-pane", "-p", "-e", "-N")


def main() -> None:
    folder = Path(tempfile.mkdtemp())
    earlier = frozenset(process.pid for process in host.processes())  # such as a test that runs this script
    try:
        screen = capture(folder)
    finally:
        host.end_descendants(spare=earlier)
        host.remove_tree(folder)
    for private in (folder.name, os.environ["WKS_TEST_CACHE"], f"/{pwd.getpwuid(os.getuid()).pw_name}/"):
        if private in screen:
            sys.exit(f"the picture would show {private}:\n{screen}")
    sys.stdout.write(svg.draw(screen, COLUMNS, "The dashboard of wks"))


if __name__ == "__main__":
    main()
