"""The dashboard's Data view."""

import re

import pytest
from support.dashboard import Dashboard
from support.data import services
from support.network import Shell

pytestmark = pytest.mark.tiers("ns")

SEED = """
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT);
INSERT INTO users VALUES (1, 'ann'), (2, 'bob');
CREATE TABLE old (n);
CREATE TABLE big (id INTEGER PRIMARY KEY, text);
"""
FILL = (
    "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 900) "
    "INSERT INTO big SELECT n, printf('row%d-%.300c', n, 'x') FROM c"
)


@pytest.fixture
def seeded(repo):
    repo.write("seed.sql", SEED)
    services(repo, sqlite={"path": "app.db", "seed": "seed.sql"})


def sql(text):
    return f'sqlite3 -cmd ".timeout 60000" app.db "{text}"'


def test_the_diff_follows_a_run_and_outlives_it(wks, seeded):
    shell = Shell(wks)
    with Dashboard(wks) as board:
        board.keys("3")
        board.wait_for("No changes to the databases yet")
        shell(sql("UPDATE users SET name = char(27) || '[2J\u4e2d' WHERE id = 1; DROP TABLE old"))
        board.wait_for(re.compile(r"~ 1 +name +ann +\\x1b\[2J\u4e2d"), "ALARM", "DROPPED", "- table old", "updating")

        shell(sql(FILL))
        board.wait_for("900 rows inserted")
        board.keys("C-f")
        before = re.findall(r"row\d+-", board.wait_gone("- table old"))
        shell(sql("UPDATE big SET text = replace(text, 'x', 'y')"))
        assert re.findall(r"row\d+-", board.wait_for("-yyy")) == before != []

        shell.end()
        board.keys("G")
        screen = board.wait_for("As recorded when the run ended", re.compile(r"\d+ more left out here"))
        shown, left_out = re.findall(r"row(\d+)-", screen)[-1], re.search(r"(\d+) more left", screen)[1]
        assert int(shown) + int(left_out) == 900
        board.resize(160, 45)
        board.keys("g")
        board.wait_for("y" * 80)

    assert len(wks("db", "diff", "--json", "--limit", "10K").out) < 20000 < len(wks("db", "diff", "--json").out)
    assert "tables not shown: 3" in wks("db", "diff", "--limit", "200").out


def test_a_kept_run_is_compared_on_request_and_a_paused_one_sleeps_on(wks, seeded):
    wks.sh(sql("DELETE FROM users WHERE id = 2"), "--keep", "--name", "job")
    with Dashboard(wks) as board:
        board.keys("3")
        board.wait_for(re.compile(r"- 2 +bob"), "r compares again")
        wks("db", "shell", "job", input="INSERT INTO users VALUES (3, 'cy');")
        board.keys("r")
        board.wait_for(re.compile(r"\+ 3 +cy"))
        wks("pause", "job")
        board.wait_for("when the run was paused", "cy")
        assert wks("show", "job", "--json").json()["state"] == "paused"


def test_a_run_without_a_database_says_how_to_get_one(wks):
    shell = Shell(wks)
    with Dashboard(wks) as board:
        board.keys("3")
        board.wait_for("This run has no database", "wks db import")
        shell.end()
        board.wait_for("This run changed no database")


@pytest.mark.slow
def test_postgres_and_redis_are_shown_as_they_change(wks, repo):
    repo.write("seed.sql", "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'ann');")
    repo.write("seed.redis", "SET colour red\nSET stale soon\n")
    services(repo, postgres={"seed": "seed.sql"}, redis={"seed": "seed.redis"})
    wks.build_image()
    shell = Shell(wks)
    renamed, recoloured = re.compile(r"~ 1 +name +ann +anna"), re.compile(r"~ colour +value +red +blue")
    with Dashboard(wks, rows=40) as board:
        board.keys("3")
        board.wait_for("No changes to the databases yet")
        shell("psql -c \"UPDATE users SET name = 'anna'; INSERT INTO users VALUES (2, 'bob')\"")
        assert "colour" not in board.wait_for(renamed, re.compile(r"\+ 2 +bob"), "updating")
        shell('redis-cli -u "$REDIS_URL" SET colour blue; redis-cli -u "$REDIS_URL" DEL stale')
        board.wait_for(renamed, recoloured, re.compile(r"- stale .*soon"))
        shell.end()
        board.wait_for("As recorded when the run ended", renamed, recoloured)
