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

COLUMNS, ROWS = 120, 28


def pose(board: Dashboard) -> None:
    board.wait_for("fix-total", "waiting")
    board.keys("1")
    board.wait_for("The tests pass")


def capture(folder: Path) -> str:
    wks = scene.new_user(folder)
    with mock_models() as models:
        scene.play(wks, models)
    with Dashboard(wks, COLUMNS, ROWS) as board:
        pose(board)
        return board.tmux("capture-pane", "-p", "-e", "-N")


def main() -> None:
    folder = Path(tempfile.mkdtemp())
    try:
        screen = capture(folder)
    finally:
        host.end_descendants()
        host.remove_tree(folder)
    for private in (folder.name, os.environ["WKS_TEST_CACHE"], f"/{pwd.getpwuid(os.getuid()).pw_name}/"):
        if private in screen:
            sys.exit(f"the picture would show {private}:\n{screen}")
    sys.stdout.write(svg.draw(screen, COLUMNS, "The dashboard of wks"))


if __name__ == "__main__":
    main()
