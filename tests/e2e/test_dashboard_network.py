"""The dashboard's Network view, and the keys that allow, deny and block."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from support.dashboard import Dashboard

pytestmark = pytest.mark.tiers("ns")


def answer(board, key, question, choice):
    board.keys(key)
    screen = board.wait_for(question)
    board.keys(choice)
    board.wait_gone(question)
    return screen


def rules(wks, key):
    return json.loads((wks.home / "config.json").read_text()).get(key, [])


def test_requests_are_answered_from_any_view_and_grouped_by_host(net):
    net.add_secret()
    place, secure = f"localhost:{net.servers.http}", f"localhost:{net.servers.https}"
    shell = net.shell("--ask", "--name", "job")
    with Dashboard(net.wks) as board:
        shell.begin_curl(f"{net.http}/once")
        board.wait_for("a allow")
        answer(board, "a", f"Allow {place} for run job", "o")
        assert shell.reply().status == 200

        board.keys("2")
        board.wait_for(re.compile(rf"allow +{place} +1 "), lambda screen: "WAIT" not in screen)
        shell.begin_curl(f"{net.http}/refused")
        board.wait_for(re.compile(rf"WAIT +{place}.*\n.*allow +{place}"))
        answer(board, "d", f"Deny {place} for run job", "o")
        assert shell.reply().status == 403
        board.wait_for(re.compile(rf"DENY +{place} +1 +1 "), "the user refused it")

        # The key means the host under the cursor; with the focus elsewhere, the waiting one.
        shell.begin_curl(f"-k https://{net.https}/run")
        board.wait_for(re.compile(f"WAIT +{secure}"))
        board.keys("j")
        assert "o once" not in answer(board, "a", f"Allow {place} for", "Escape")
        board.keys("Tab")
        assert "o once" in answer(board, "a", f"Allow {secure} for run job", "r")
        assert shell.reply().status == 200
        board.wait_for(f"rule {secure}")
        assert rules(net.wks, "allow") == []

        shell.begin_curl(f"{net.http}/kept")
        board.wait_for(re.compile(f"WAIT +{place}"))
        answer(board, "a", f"Allow {place} for run job", "A")
        assert shell.reply().status == 200
        assert rules(net.wks, "allow") == [place]

        assert shell.curl('-H "Authorization: Bearer $TOKEN" https://api.test/secret').status == 200
        assert net.token not in board.wait_for("secret TOKEN")

        answer(board, "b", "Block run job", "y")
        board.wait_for("This run is blocked")
        assert shell.curl("http://api.test/blocked").status == 403
        answer(board, "b", "Unblock run job", "y")
        board.wait_gone("This run is blocked")
        assert shell.curl("http://api.test/again").status == 200

        board.keys("2", "g", "Enter")
        board.wait_for(re.compile(r"DENY GET /refused.*\n.*200 +GET /once"))
        board.click_on("GET /once")
        board.keys("Enter")
        board.wait_for(re.compile(r"path +/once"), re.compile(r"status +200"), re.compile(r"duration +[\d.]+ s"))
        board.keys("Escape")
        board.wait_for("GET /refused")
        board.resize(160, 45)
        board.wait_for(re.compile(r"allow +api.test:443 +1 .*secret TOKEN +route api.test:443"))
        board.keys("g", "Space")
        board.wait_gone("/once")
        assert net.app.paths() == ["GET /once", "GET /run", "GET /kept", "GET /secret", "GET /again"]
    shell.end()


def test_a_request_is_answered_for_the_run_that_made_it(net):
    place = f"localhost:{net.servers.http}"
    other = net.shell("--ask", "--name", "other")
    watched = net.shell("--ask", "--name", "watched")
    with Dashboard(net.wks) as board:
        board.wait_for(re.compile(r"^>.*watched", re.M), "other")
        board.keys("2")
        other.begin_curl(f"{net.http}/other")
        assert "WAIT" not in board.wait_for("1 request waiting", "No connections yet")

        # The selected run's request comes first, though it is the younger.
        watched.begin_curl(f"{net.http}/watched")
        board.wait_for("2 requests waiting")
        board.keys("1")
        answer(board, "d", f"Deny {place} for run watched", "r")
        assert watched.reply().status == 403
        board.wait_for("1 request waiting")
        answer(board, "a", f"Allow {place} for run other", "r")
        assert other.reply().status == 200
        board.wait_gone("request waiting")
    assert watched.curl(f"{net.http}/still").status == 403
    assert net.app.paths() == ["GET /other"]
    other.end()
    watched.end()


def test_an_ended_run_with_many_hosts_and_odd_names(net):
    wks = net.wks
    wks.sh(f"curl -s {net.http}")
    odd = ["*.example.test", "@npm", "--always", "example.test/path", "GET example.test", "\x1b[2Jx"]
    hosts = [f"h{n}.test" for n in range(600)] + odd + ["last.test"] * 30
    with closing(sqlite3.connect(next(wks.home.rglob("wks.db")))) as db, db:
        run, seq = db.execute("SELECT run, max(seq) FROM event").fetchone()
        events = [("file", "{}")] * 20000
        events += [("net", json.dumps({"host": host, "port": 443, "verdict": "deny"})) for host in hosts]
        db.executemany(
            "INSERT INTO event (run, seq, time, kind, source, fields) VALUES (?, ?, 0, ?, 'host', ?)",
            [(run, seq + n, *event) for n, event in enumerate(events, 1)],
        )
    live = net.shell("--name", "bystander")
    with Dashboard(wks, 120, 30) as board:
        board.wait_for("bystander")
        board.keys("]", "2")
        board.wait_for("h107.test:443", lambda screen: "still reading" not in screen)
        board.keys("G")
        board.wait_for("108 more to earlier hosts", r"\x1b[2Jx:443", re.compile(r"last.test:443 +30\b"))
        board.keys("k")
        screen = answer(board, "a", "Allow last.test:443 for later runs?", "A")
        assert "once" not in screen and "this run" not in screen
        board.wait_for("in your settings")
        for host in reversed(odd):
            board.keys("k", "a")
            board.wait_for("no rule can name '" + host.replace("\x1b", r"\x1b"))
        board.keys("G", "k", "Enter", "G")
        board.wait_for("10 earlier: wks net log")
    assert rules(wks, "allow") == ["last.test:443"]
    live.end()
    assert "wks net allow" not in wks("trace", "bystander").out
