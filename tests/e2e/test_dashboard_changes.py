"""The dashboard's view of changes, and applying from it."""

import re
import shutil

import pytest

from support.dashboard import Dashboard

pytestmark = pytest.mark.tiers("ns")
LINES = "".join(f"line {n}\n" for n in range(1, 10))


def apply(board, question, *outcome):
    board.keys("A")
    board.wait_for(question)
    board.keys("y")
    return board.wait_for(*outcome)


def test_review_choose_and_apply(wks, repo):
    repo.commit({"edit": "one\ntwo\n", "old": LINES, "gone": "x\n"})
    wks.sh(
        r"""printf 'one\n\t\033[2Jtwo\n' >edit; mv old new; rm gone; echo star >'*.c'; echo plain >a.c
        printf '\0' >binary; seq 500000 >huge"""
    )
    with Dashboard(wks, rows=40) as board:
        board.keys("4")
        board.wait_for("7 files", "R old → new", "D gone  -1", "binary  binary", "A huge  +500000", "2 +     \\x1b[2Jtwo")
        board.wait_for(re.compile(r"\x1b\[31m\S*- two"), re.compile(r"\x1b\[32m\S*\+ plain"), colours=True)
        board.keys("-")
        board.wait_gone("plain")
        board.click_on("A huge")
        board.keys("Enter")
        board.wait_for("3 + 3")
        board.keys("G")
        board.wait_for("too long to show", "in huge")
        board.keys("Space", "g", "Space")
        board.wait_for("2 chosen")
        apply(board, "Apply 2 chosen files", "3 files changed", "2 applied")
        assert set(repo.files()) == {"README.md", "edit", "gone", "new", "*.c"}
        assert not wks("show", "--json").json()["applied"]

        repo.write("edit", "one\nmine\n")
        apply(board, "Apply all changes (7 files)", "Nothing was applied", "edit: ", "--conflicts")
        repo.write("edit", "one\ntwo\n")
        board.keys("Escape")
        board.wait_gone("Nothing was applied")
        board.keys("1", "A")
        board.wait_for("Apply all changes")
        board.keys("Escape")
        board.wait_gone("Apply all changes")
        assert (repo / "gone").exists()
        apply(board, "Apply all changes", "5 files changed")
        assert wks("show", "--json").json()["applied"] and repo.read("a.c") == "plain\n"


def test_line_ends_show_only_where_they_differ(wks, repo):
    repo.commit({"dos": "one\r\ntwo\r\nend", "mixed": "same\n"})
    wks.sh(r"sed -i s/two/2/ dos; printf 'same\r\n' >mixed")
    with Dashboard(wks) as board:
        board.keys("4")
        board.wait_for("M dos  +1 -1 CRLF", " one\n", "- two\n", "+ 2\n", "mixed  +1 -1\n", "- same\n", "+ same\\")


def test_a_live_run_of_another_repo(wks, make_repo):
    other = make_repo("other")
    wks.sh("echo first >file", "--keep", "--name", "kept", cwd=other)
    with Dashboard(wks) as board:
        board.keys("4")
        board.wait_for("+ first", "so far")
        wks("exec", "kept", "--", "sh", "-c", "echo second >file")
        board.wait_for("+ second")

        board.keys("A")
        board.wait_for("y apply")
        wks("exec", "kept", "--", "sh", "-c", "echo third >file")
        board.keys("y")
        board.wait_for("1 file changed")
        assert other.read("file") == "second\n"

        board.keys("r")
        board.wait_for("+ third")
        board.keys("A")
        board.wait_for("y apply")
        wks("exec", "kept", "--", "sh", "-c", "echo fourth >file")
        wks("stop", "kept")
        board.keys("y")
        board.wait_for("since you looked")
        assert other.read("file") == "second\n"

    shutil.rmtree(other)
    with Dashboard(wks) as board:
        board.keys("4")
        board.wait_for("is no longer at")
