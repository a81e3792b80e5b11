"""wks ls, show and trace: on records written as wks-trace(5) describes them, then on real runs."""

import base64
import fcntl
import json
import os
import signal
import sqlite3
import stat
import subprocess
import time

import pytest

from support import host


class Record:
    """Writes to the database of a WKS_HOME."""

    def __init__(self, runner):
        runner("ls")
        self.state = runner.home / "state"
        self.db = sqlite3.connect(self.state / "wks.db", isolation_level=None)
        self.db.execute("PRAGMA synchronous = OFF")
        self.now = time.time_ns()

    def run(self, id, **columns):
        row = {"id": id, "repo": "/elsewhere", "cwd": "", "branch": "main", "head": "a" * 40, "tier": "ns"}
        row |= {"command": '["make"]', "start": "warm", "state": "done", "exit_code": 0}
        row |= {"started": self.now, "ended": self.now + 2 * 10**9} | columns
        sql = f"INSERT INTO run ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        self.number = self.db.execute(sql, list(row.values())).lastrowid
        self.seq = 0

    def event(self, kind, data=None, source="host", **fields):
        self.seq += 1
        self.db.execute(
            "INSERT INTO event (run, seq, time, kind, source, fields, data) VALUES (?, ?, ?, ?, ?, ?, ?)",
            (self.number, self.seq, self.now + self.seq * 10**6, kind, source, json.dumps(fields), data),
        )

    def output(self, data, stream="stdout"):
        self.event("output", data, stream=stream)

    def live_run(self, id):
        """The run is alive until the returned file is closed."""
        (self.state / "live").mkdir(exist_ok=True)
        lock = open(self.state / "live" / id, "w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        self.run(id, state="running", ended=None, exit_code=None)
        return lock


@pytest.fixture
def record(cli):
    made = Record(cli)
    yield made
    made.db.close()


def stream_bytes(events, stream):
    return b"".join(
        base64.b64decode(event["base64"]) if "base64" in event else event["text"].encode()
        for event in events
        if event.get("stream") == stream
    )


def test_an_empty_record_says_how_to_start(cli):
    result = cli("ls")
    assert result.out == "" and "wks run" in result.err
    assert "no runs yet" in cli("show", status=1).err
    assert "there is no run 'abc'" in cli("trace", "abc", status=1).err


def test_ls_and_last_keep_to_the_repo(cli, record, repo):
    record.run("aaaa0001", repo=os.path.realpath(repo), name="mine", files=2, insertions=5, deletions=1)
    record.run("aaaa0002", exit_code=124, reason="timeout")
    inside = repo.write("sub/file").parent

    def ids(*flags, **options):
        return [run["id"] for run in cli("ls", "--json", *flags, **options).json()]

    assert ids(cwd=inside) == ["aaaa0001"]
    assert ids("--all", cwd=inside) == ids() == ["aaaa0002", "aaaa0001"]
    assert cli("show", "--json", cwd=inside).json() == cli("show", "mine", "--json").json()
    assert "2 files +5 -1" in cli("ls", cwd=inside).out
    assert "wks apply aaaa0001" in cli("show", "mine").out
    assert "timed out (exit 124)" in cli("show").out
    assert "aaaa0001, aaaa0002" in cli("show", "aaaa", status=1).err


def test_text_shows_timed_lines(cli, record):
    record.run("aaaa0001")
    record.event("run", event="start")
    record.output(b"\x1b[32mone \xe2\x82")
    record.output(b"\xac\x1b[m\r\ntwo")
    record.output(b"oops\n", "stderr")
    record.event("file", source="guest", path="a b")
    assert cli("trace").out.splitlines() == [
        "   0.001 run      start",
        "   0.002 stdout   one €",
        "   0.003 stdout   two",
        "   0.004 stderr   oops",
        '   0.005 file     (guest) path="a b"',
    ]

    def seqs(*flags):
        return [event["seq"] for event in cli("trace", "--format=json", *flags).json_lines()]

    assert seqs("--kind", "run,file") == seqs("--kind=run", "--kind=file") == [1, 5]
    assert seqs("--kind", "output", "--tail", "2") == [3, 4]


def test_hostile_text_is_never_obeyed(cli, record):
    hostile = "\x1b]0;title\x07\x9b2J\u202e\x08"
    record.run("aaaa0001", command=json.dumps([hostile]), repo=hostile, branch=hostile, cwd=hostile)
    record.output(hostile.encode() + b"\0\xff")
    record.event("run", event="note", text=hostile)
    for command in ("ls", "show", "trace"):
        for flags in ([], ["--json"]):
            text = cli(command, *flags).stdout.decode()
            assert "title" in text and text.replace("\n", "").isprintable()
    assert stream_bytes(cli("trace", "--json").json_lines(), "stdout") == hostile.encode() + b"\0\xff"


def test_ls_fits_the_terminal_and_honours_no_color(cli, record):
    record.run("aaaa0001", command=json.dumps(["echo", "long " * 40]), files=1)
    plain, coloured = cli.spawn("ls", columns=50, env={"NO_COLOR": "1"}), cli.spawn("ls")
    assert plain.wait() == coloured.wait() == 0
    assert "echo 'long" in plain.output and max(map(len, plain.output.splitlines())) <= 50
    assert "\x1b" not in plain.output and "\x1b[32mexit 0" in coloured.output


def test_follow_ends_when_the_run_dies(cli, record):
    with record.live_run("aaaa0001"):
        record.output(b"first\n")
        follower = cli.start("trace", "--follow")
        assert follower.stdout.readline().endswith(b"first\n")
        assert cli("show", "--json").json()["state"] == "running"
        record.output(b"second\n")
    out, err = follower.communicate(timeout=30)
    assert out.endswith(b"second\n") and b"was interrupted" in err
    run = cli("show", "--json").json()
    assert (run["state"], run["exit_code"]) == ("interrupted", None)


def test_follow_ends_when_its_reader_leaves(cli, record):
    with record.live_run("aaaa0001"):
        record.output(b"first\n")
        follower = cli.start("trace", "--follow")
        follower.stdout.readline()
        follower.stdout.close()
        assert follower.wait(30) == 0 and follower.stderr.read() == b""


def test_a_stalled_reader_holds_no_transaction(cli, record):
    record.run("aaaa0001")
    for _ in range(50):
        record.output(b"line\n" * 10000)
    reader = cli.start("trace")
    reader.stdout.readline()
    assert record.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    reader.stdout.close()
    assert reader.wait(30) == 0 and reader.stderr.read() == b""


def test_a_newer_record_is_refused(cli, record):
    record.db.execute("PRAGMA user_version = 1000")
    assert "upgrade wks" in cli("ls", status=1).err
    assert record.db.execute("PRAGMA user_version").fetchone() == (1000,)


def test_a_real_run_is_recorded_exactly(wks, repo):
    data = bytes(range(256)) * 1000
    inside = repo.write("sub/data", data).parent
    script = "cat data; echo oops >&2; echo new >file; exit 3"
    wks.sh(script, "--name", "job", cwd=inside, status=3)
    run = wks("show", "job", "--json").json()
    assert wks("ls", "--json").json() == [run]
    assert (run["command"], run["exit_code"], run["state"]) == (["sh", "-ec", script], 3, "done")
    assert (run["repo"], run["cwd"], run["branch"]) == (os.path.realpath(repo), "sub", "main")
    assert (run["tier"], run["changes"]["files"]) == (wks.tier, 1)
    assert run["start"] in ("built", "restored", "warm")

    events = wks("trace", run["id"][:4], "--json").json_lines()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    times = [event["time"] for event in events if event["source"] == "host"]
    assert times == sorted(times)
    assert "start" in [event.get("event") for event in events] and events[-1]["event"] == "end"
    assert stream_bytes(events, "stdout") == data and stream_bytes(events, "stderr") == b"oops\n"
    for path in (wks.home / "state").glob("wks.db*"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_real_run_is_followed_and_a_killed_one_is_interrupted(wks):
    process = wks.start("run", "--", "sh", "-c", "echo ready; read line", stdin=subprocess.PIPE)
    assert process.stdout.readline() == b"ready\n"
    follower = wks.start("trace", "--follow", "--kind", "output")
    assert follower.stdout.readline().endswith(b"ready\n")
    assert wks("show", "--json").json()["state"] == "running"
    os.kill(next(p.pid for p in host.processes(process.pid) if p.is_supervisor), signal.SIGKILL)
    assert follower.wait(60) == 0
    assert wks("show", "--json").json()["state"] == "interrupted"


def test_output_past_the_limit_flows_and_is_counted(wks):
    assert len(wks.sh(f"head -c {(16 << 20) + 1234} /dev/zero").stdout) == (16 << 20) + 1234
    assert "left out of the trace: 1234 bytes of output" in wks("trace", "--kind", "run").out
