"""wks tour."""

import re
import subprocess
from pathlib import Path

import pytest
from support.dashboard import Dashboard
from support.data import PACKAGES
from support.dbfiles import counts
from support.wks import IMAGE_TIMEOUT, network_env


@pytest.fixture
def tourist(wks):
    """Has the image of the other tests of databases, and no identity in git."""
    wks.configure(packages=PACKAGES, allow=["telemetry.example"])
    Path(wks.env["HOME"], ".gitconfig").write_text("[commit]\ngpgsign = true\n")
    wks.env |= network_env()
    return wks


@pytest.mark.slow_when_emulated
def test_without_a_terminal_the_task_runs_and_each_printed_command_works(tourist):
    shop = tourist.home / "state/shop"
    out = tourist("tour", timeout=IMAGE_TIMEOUT).out
    assert re.findall(r"^(ok|FAIL) ", out, re.M) == ["ok", "FAIL", "FAIL", "ok", "ok", "ok"]
    assert "quantity" not in (shop / "total.sh").read_text()

    printed = re.findall(r"^  wks ([a-z ]+ [0-9a-f]{8})  ", out, re.M)
    trace, network, data, diff = (tourist(*line.split()).out for line in printed)
    assert "sqlite3" in trace and "total.sh" in trace
    assert "telemetry.example" in network and "teapot" in data
    assert re.findall(r"^\+\+\+ (.*)", diff, re.M) == ["b/total.sh"] and "sum(cents * quantity)" in diff
    assert counts(tourist("db", "diff", "tour", "--json").json()["services"][0]["databases"][0]) == {
        "products": (1, 2, 1)
    }
    requests = tourist("net", "log", "tour", "--json").json_lines()
    assert {(r["host"], r["verdict"]) for r in requests} == {("telemetry.example", "deny")}

    (shop / "README.md").write_text("mine\n")
    (shop / "test.sh").unlink()
    removal = tourist("tour").out.partition("To remove the tour:")[2]
    assert (shop / "README.md").read_text() == "mine\n"
    assert [run["exit_code"] for run in tourist("ls", "--all", "--json").json()] == [0, 0]
    subprocess.run(["sh", "-ec", removal], env=tourist.env, check=True, timeout=120)
    assert not shop.exists() and tourist("ls", "--all", "--json").json() == []


def test_a_folder_that_holds_other_files_is_left_alone(cli, repo):
    before = repo.files()
    assert "is not empty, and no tour made it" in cli("tour", repo, status=1).err
    assert "README.md" in cli("tour", repo / "README.md", status=1).err
    assert "empty" in cli("tour", "", status=2).err
    assert repo.files() == before


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_on_a_terminal_each_view_shows_what_the_tour_said(tourist, tmp_path):
    (tmp_path / "my shop").mkdir()
    with Dashboard(tourist, argv=["sh", "-c", 'wks tour "$0"; echo "status $?"; read x', str(tmp_path / "my shop")]) as board:
        board.wait_for("2  Network", "Press Enter", timeout=IMAGE_TIMEOUT)
        assert tourist("ls", "--all", "--json").json() == []
        board.keys("Enter")
        board.wait_for("q quit")
        for key, *sights in (
            ("5", "FAIL  three coffees", "ok    three coffees"),
            ("1", "./test.sh"),
            ("2", "telemetry.example"),
            ("3", "teapot", "2400"),
            ("4", "total.sh"),
        ):
            board.keys(key)
            board.wait_for(*sights)
        board.keys("q")
        board.wait_for("To remove the tour", "rm -rf '", "status 0")
