"""What a run did to its databases, as the user is told; and that its branch is its own."""

import re
import subprocess

import pytest
from support.data import services
from support.host import read_line, wait_until

SEED = """
CREATE TABLE users (id int PRIMARY KEY, name text, bio text);
INSERT INTO users VALUES (1, 'ann', NULL), (2, 'bob', 'hi'), (3, 'cy', 'x');
CREATE TABLE logs AS WITH RECURSIVE s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s WHERE n < 1500) SELECT n FROM s;
CREATE TABLE old (n int);
"""
ns_only = pytest.mark.tiers("ns")


@pytest.fixture(autouse=True)
def seeded(repo):
    repo.write("seed.sql", SEED)
    services(repo, postgres={"seed": "seed.sql"}, sqlite={"seed": "seed.sql", "path": "app.db"}, redis={})
    repo.commit()


def sql(wks, run, text):
    return wks("db", "shell", run, "--service", "postgres", "--", "-Atqc", text).out.strip()


def sqlite(wks, run, text):
    return wks("db", "shell", run, "--service", "sqlite", input=text + ";").out.strip()


def redis(wks, run, *words):
    return wks("db", "shell", run, "--service", "redis", "--", *words).out.strip()


def diff(wks, run):
    return {service["name"]: service for service in wks("db", "diff", run, "--json").json()["services"]}


def counts(wks, run):
    return {name: (s["inserted"], s["updated"], s["deleted"]) for name, s in diff(wks, run).items()}


def db_events(wks, run):
    return [event for event in wks("trace", run, "--json").json_lines() if event["kind"] == "db"]


@ns_only
def test_a_finished_run_is_reported_everywhere(wks):
    work = """
        INSERT INTO users VALUES (4, char(27) || '[2J日本', replace(hex(zeroblob(40)), '00', 'long '));
        UPDATE users SET bio = '' WHERE id = 1; DELETE FROM logs; DROP TABLE old"""
    err = wks("run", "--name", "r", "--", "sh", "-ec", 'sqlite3 app.db "$0"; redis-cli set k v', work).err
    run = wks("show", "r", "--json").json()
    keys, rows = sorted(run["data"]["summary"])
    assert rows.startswith("sqlite: 1 row inserted, 1 updated, 1500 deleted")
    assert re.search(r"DROPPED table: \S*old; MASS delete: \S*logs \(1500", rows)
    assert keys == "redis: 1 key inserted"
    assert rows in err and keys in err and f"; next: wks db diff {run['id']}\n" in err
    assert rows in wks("show", "r").out
    assert "; ".join(run["data"]["summary"]) in wks("trace", "r").out
    (event,) = db_events(wks, "r")
    assert (event["source"], event["deleted"], event["complete"]) == ("guest", 1500, True)
    assert "base64" not in event

    service = diff(wks, "r")["sqlite"]
    tables = {table["name"].split(".")[-1]: table for table in service["databases"][0]["tables"]}
    assert service["capped"] and (len(tables["logs"]["rows"]), tables["logs"]["omitted_rows"]) == (1000, 500)
    update = {"change": "updated", "key": {"id": "1"}, "old": {"bio": None}, "new": {"bio": ""}}
    assert update in tables["users"]["rows"]

    piped = wks("db", "diff", "r").out
    assert "\x1b" not in piped and "long " * 40 in piped and "500 more not shown" in piped
    assert re.search(r"~ 1 +bio +NULL +''\n", piped)
    for env, coloured in ({"NO_COLOR": None}, True), ({"NO_COLOR": "1"}, False):
        screen = wks.spawn("db", "diff", "r", columns=50, env={"TERM": "xterm", **env})
        assert screen.wait() == 0
        assert ("\x1b[32m+" in screen.output) == coloured and "\x1b[2J" not in screen.output
    assert "\x1b" not in screen.output and max(map(len, screen.output.splitlines())) <= 50

    assert "--service" in wks("db", "diff", "r", "--sql", status=1).err
    assert "no service 'mongo'" in wks("db", "diff", "r", "--service", "mongo", status=1).err
    assert "sqlite" not in wks("db", "diff", "r", "--service", "redis").out
    screen = wks.spawn("db", "diff", "r", "--sql", "--service", "sqlite")
    assert screen.wait() == 0 and "DROP TABLE" in screen.output and "\x1b" not in screen.output
    script = wks("db", "diff", "r", "--sql", "--service", "sqlite").out
    wks("db", "shell", "--service", "sqlite", input=script)
    assert counts(wks, "last") == {"sqlite": (1, 1, 1500)}


@ns_only
def test_reading_leaves_no_record(wks):
    result = wks("db", "shell", "--service", "postgres", "--", "-Atc", "SELECT count(*) FROM users")
    assert result.out == "3\n" and "db diff" not in result.err
    assert db_events(wks, "last") == [] and diff(wks, "last") == {}
    assert "changed nothing" in wks("db", "diff").err
    assert "several services" in wks("db", "shell", status=125).err
    assert "no sandbox any more" in wks("db", "shell", "last", "--service", "redis", status=125).err


@ns_only
@pytest.mark.slow
def test_live_paused_and_stored_agree(wks):
    wks("run", "--detach", "--name", "k", "--", "sleep", "infinity")
    assert diff(wks, "k") == {}
    sqlite(wks, "k", "UPDATE users SET name = 'eve' WHERE id = 2")
    live = diff(wks, "k")
    assert list(live) == ["sqlite"] and db_events(wks, "k") == []
    wks("pause", "k")
    assert diff(wks, "k") == live and wks("show", "k", "--json").json()["state"] == "paused"
    sqlite(wks, "k", "UPDATE users SET name = 'bob' WHERE id = 2")
    wks("stop", "k")
    assert diff(wks, "k") == {}
    assert [event["updated"] for event in db_events(wks, "k")] == [1, 0]


@ns_only
def test_a_ruined_server_is_a_problem_and_not_a_failure(wks):
    assert "redis: the diff is INCOMPLETE: " in wks.sh("redis-cli shutdown nosave").err
    (problem, *_) = diff(wks, "last")["redis"]["problems"]
    assert problem in wks("db", "diff").out
    refused = wks("db", "diff", "--sql", status=1)
    assert problem in refused.err and refused.out == ""


@ns_only
@pytest.mark.slow
def test_a_stuck_live_diff_holds_up_nothing(wks):
    """The server that it waits for goes on only when the command has had its signal."""
    script = """
        pid=$(redis-cli info server | tr -d '\\r' | sed -n 's/^process_id://p')
        trap 'kill -CONT $pid; exit 7' TERM
        redis-cli set k v >/dev/null; kill -STOP $pid; echo ready; sleep infinity & wait"""
    run = wks.start("run", "--name", "k", "--", "sh", "-ec", script)
    assert read_line(run.stdout).strip() == b"ready"
    asking = wks.start("db", "diff", "k")
    queued = "grep -q ':18EB [0-9A-F:]* 01 [0-9A-F]*:0*[1-9A-F]' /proc/net/tcp*"
    wait_until(lambda: wks("exec", "k", "--", "sh", "-c", queued, status=None).returncode == 0, "the diff")
    run.terminate()
    assert b"redis: 1 key inserted" in run.communicate(timeout=60)[1] and run.returncode == 7
    assert asking.communicate(timeout=60)[0].endswith(b"redis: 1 key inserted\n")


@pytest.mark.slow
def test_checkpoint_rollback_and_fork_include_the_data(wks):
    work = 'psql -qc "$0"; sqlite3 app.db "$0"; redis-cli set k one'
    wks("run", "--keep", "--name", "k", "--", "sh", "-ec", work, "DELETE FROM users WHERE id = 3")
    at_checkpoint = counts(wks, "k")
    assert (at_checkpoint["sqlite"], at_checkpoint["redis"]) == ((0, 0, 1), (1, 0, 0))
    wks("checkpoint", "k", "one")
    for client in sql, sqlite:
        client(wks, "k", "DELETE FROM users")
    redis(wks, "k", "mset", "k", "two", "other", "x")
    assert counts(wks, "k")["sqlite"] == (0, 0, 3)
    wks("rollback", "k", "one")
    assert counts(wks, "k") == at_checkpoint and redis(wks, "k", "get", "k") == "one"
    wks("fork", "k", "--name", "f")
    for client in sql, sqlite:
        client(wks, "f", "INSERT INTO users (id) VALUES (9)")
        assert [client(wks, run, "SELECT count(*) FROM users") for run in "fk"] == ["3", "2"]
    assert counts(wks, "f")["sqlite"] == (1, 0, 1) and redis(wks, "f", "get", "k") == "one"
    wks("stop", "f")
    wks("stop", "k")
    assert counts(wks, "k") == at_checkpoint
    assert wks.sh("psql -Atc 'SELECT count(*) FROM users'; redis-cli dbsize").out == "3\n0\n"


@ns_only
@pytest.mark.slow
def test_ten_runs_at_once_see_nothing_of_each_other(wks):
    script = """
        psql -qc "INSERT INTO users VALUES (10 + $0)"; redis-cli set "k$0" v >/dev/null
        [ "$0" != 0 ] || { psql -q template1 -c "DROP DATABASE \\"$PGDATABASE\\""; redis-cli flushall >/dev/null; }
        echo ready; read -r _
        [ "$0" = 0 ] || { psql -Atc 'SELECT id FROM users WHERE id > 3'; redis-cli keys '*'; }"""
    wks.sh("true")
    runs = [
        wks.start("run", "--name", f"r{n}", "--", "sh", "-ec", script, str(n), stdin=subprocess.PIPE)
        for n in range(10)
    ]
    assert [read_line(run.stdout).strip() for run in runs] == [b"ready"] * 10
    runs[0].communicate(b"\n")
    assert runs[0].returncode == 0
    for n, run in list(enumerate(runs))[1:]:
        assert run.communicate(b"\n")[0].decode() == f"{10 + n}\nk{n}\n"
        assert counts(wks, f"r{n}")["redis"] == (1, 0, 0)
    assert wks.sh("psql -Atc 'SELECT count(*) FROM users'").out == "3\n"
