"""SQLite files as services."""

import sqlite3
import subprocess
from contextlib import closing

import pytest
from support.data import services
from support.dbfiles import TEXTS, Branches, counts, rows, schema, workload
from support.host import read_line

pytestmark = pytest.mark.slow_when_emulated

SEED = '''
CREATE TABLE keyed (id INTEGER PRIMARY KEY, v, w TEXT COLLATE NOCASE);
INSERT INTO keyed VALUES (1, 1, 'a'), (2, NULL, 'b'), (3, X'00ff', ''), (4, 1, 'd');
CREATE TABLE bag (a, b COLLATE NOCASE);
INSERT INTO bag VALUES (1, 'x'), (1, 'x'), (1, 'x'), (1.0, 'X'), (NULL, NULL);
CREATE TABLE "odd "" name" ("the key" TEXT COLLATE NOCASE, "a'b" INT, n, PRIMARY KEY ("the key", "a'b")) WITHOUT ROWID;
INSERT INTO "odd "" name" VALUES ('k', 1, 1), ('l', 1, 2);
CREATE TABLE parent (id INTEGER PRIMARY KEY AUTOINCREMENT, mail TEXT UNIQUE, big AS (upper(mail)));
CREATE TABLE child (parent REFERENCES parent ON DELETE CASCADE, rowid);
CREATE TABLE log (what TEXT PRIMARY KEY, n);
CREATE TRIGGER logs AFTER INSERT ON parent BEGIN INSERT INTO log VALUES (NULL, new.id); END;
INSERT INTO parent (mail) VALUES ('a'), ('b');
INSERT INTO child VALUES (1, 7), (2, 7);
CREATE INDEX by_w ON keyed (w);
CREATE VIEW ids AS SELECT id FROM keyed;
CREATE VIRTUAL TABLE words USING fts5(body);
INSERT INTO words VALUES ('one two');
CREATE TABLE many (n INTEGER PRIMARY KEY);
WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 1500) INSERT INTO many SELECT n FROM c;
'''
CLIENT = "sqlite3 -bail db/app.db"
# .dump ends a text at its first NUL.
DUMP = f"{CLIENT} .dump 'PRAGMA user_version' 'PRAGMA integrity_check' 'SELECT id, hex(v), hex(w) FROM keyed'"
VALUES = [*TEXTS, "1", "1.0", "0.1 + 0.2", "9e999", "-9223372036854775808", "X''", "X'31'", "'a' || char(0, 13, 10)"]
ONCE = [
    "ALTER TABLE keyed ADD COLUMN extra DEFAULT 5",
    "ALTER TABLE bag ADD COLUMN c",
    "ALTER TABLE child DROP COLUMN rowid",
    "ALTER TABLE many RENAME TO few",
    'UPDATE "odd "" name" SET "the key" = upper("the key"), n = n + 1',
    "INSERT INTO parent (mail) VALUES ('c')",
    "UPDATE parent SET mail = mail || '!'; UPDATE parent SET mail = iif(id = 1, 'b', 'a') WHERE id < 3",
    "PRAGMA foreign_keys = ON; DELETE FROM parent WHERE id = 1",
    "UPDATE log SET n = 9 WHERE n = 1",
    "DROP INDEX by_w",
    "DROP VIEW ids; CREATE VIEW ids AS SELECT 1 -- one\n",
    "INSERT INTO words VALUES ('three')",
    "CREATE VIRTUAL TABLE more USING fts5(x); INSERT INTO more VALUES ('four')",
    "CREATE TABLE fresh (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO fresh VALUES (8)",
    "PRAGMA user_version = 3",
    "PRAGMA journal_mode = WAL",
]


@pytest.fixture
def db(wks, repo) -> Branches:
    repo.write("seed.sql", "\ufeff" + SEED.replace("\n", "\r\n"))
    services(repo, sqlite={"path": "db/app.db", "seed": "seed.sql"})
    return Branches(wks, CLIENT, DUMP)


def make_file(path, value, encoding="UTF-8"):
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as file:
        file.executescript(f"PRAGMA encoding = '{encoding}'; CREATE TABLE t (v); INSERT INTO t VALUES ('{value}')")


def code_changes(wks):
    return [line for line in wks("diff").out.splitlines() if line.startswith("diff --git")]


def test_a_run_has_its_own_branch_which_is_no_code_change(db, wks):
    out = wks.sh(f'echo "$DATABASE_URL $PWD"; {CLIENT} "PRAGMA journal_mode = PERSIST" "DELETE FROM keyed"').out
    url, workspace = out.split()[:2]
    assert url == f"sqlite:///{workspace}/db/app.db"
    assert code_changes(wks) == []
    assert counts(db.diff()) == {"keyed": (0, 0, 4)}
    assert wks.sh(f"{CLIENT} 'SELECT count(*) FROM keyed'").out == "4\n"
    assert db.diff() == {}


def test_only_the_net_change_shows(db):
    assert not db.run("BEGIN; DROP TABLE bag; ROLLBACK; UPDATE keyed SET v = v; VACUUM; ANALYZE; REINDEX;")


def test_values_are_compared_exactly(db):
    changed = db.replay(
        """UPDATE keyed SET v = 1.0, w = 'A' WHERE id = 1; UPDATE keyed SET v = '' WHERE id = 2;
        UPDATE keyed SET v = X'00fe', w = NULL WHERE id = 3; UPDATE keyed SET v = '1' WHERE id = 4;
        DELETE FROM bag WHERE rowid < 3; UPDATE "odd "" name" SET n = 5 WHERE n = 2;"""
    )
    assert rows(changed, "keyed") == [
        ({"id": "1", "v": "1", "w": "a"}, {"id": "1", "v": "1.0", "w": "A"}),
        ({"id": "2", "v": None}, {"id": "2", "v": ""}),
        ({"id": "3", "v": "X'00FF'", "w": ""}, {"id": "3", "v": "X'00FE'", "w": None}),
        ({"id": "4", "v": "1"}, {"id": "4", "v": "'1'"}),
    ]
    assert rows(changed, "bag") == [({"a": "1", "b": "x"}, None)] * 2
    assert counts(changed)['odd " name'] == (0, 1, 0)


def test_schema_changes_and_counts_past_the_cap(db):
    changed = db.replay(
        """ALTER TABLE keyed ADD COLUMN extra INT; DROP INDEX by_w; DROP VIEW ids; DROP TRIGGER logs;
        DROP TABLE many; INSERT INTO parent (mail) VALUES ('c'); PRAGMA user_version = 2;"""
    )
    assert schema(changed) == {
        ("altered", "table", "keyed"),
        ("created", "column", "keyed.extra"),
        ("dropped", "index", "by_w"),
        ("dropped", "view", "ids"),
        ("dropped", "trigger", "logs"),
        ("dropped", "table", "many"),
        ("altered", "sequence", "parent"),
        ("created", "setting", "user_version"),
    }
    assert {name: n for name, n in counts(changed).items() if any(n)} == {"many": (0, 0, 1500), "parent": (1, 0, 0)}


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_client_that_holds_a_lock_is_neither_awaited_nor_hurt(db, wks, mode):
    client = wks.start("run", "--", *CLIENT.split(), stdin=subprocess.PIPE)
    client.stdin.write(
        f""".output /dev/null
        PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1;
        DELETE FROM keyed WHERE id = 1; BEGIN; INSERT INTO bag SELECT n, zeroblob(999) FROM many;\n.output
        SELECT 'held';\n""".encode()
    )
    client.stdin.flush()
    assert read_line(client.stdout).strip() == b"held"
    assert counts(db.diff()) == {"keyed": (0, 0, 1)}
    client.communicate(b"COMMIT;\n", timeout=240)
    assert client.returncode == 0
    assert counts(db.diff()) == {"keyed": (0, 0, 1), "bag": (1500, 0, 0)}


def test_a_client_that_is_left_behind_with_a_log_and_a_lock(db, wks):
    sql = "PRAGMA journal_mode = WAL; DELETE FROM keyed; BEGIN IMMEDIATE; DELETE FROM bag;"
    wks.sh(
        f"mkfifo /tmp/held; (echo '{sql}'; echo '.shell echo >/tmp/held'; sleep 999) | {CLIENT} >/dev/null 2>&1 &"
        "cat /tmp/held; test -s db/app.db-wal"
    )
    assert counts(db.diff()) == {"keyed": (0, 0, 4)}
    assert code_changes(wks) == []


def test_a_deleted_or_ruined_file(db, wks):
    wks.sh("rm -r db")
    gone = db.diff()
    assert gone["change"] == "dropped" and counts(gone)["many"] == (0, 0, 1500)
    wks.sh("seq 1000 >db/app.db")
    (service,) = wks("db", "diff", "--json", status=None).json()["services"]
    assert "file is not a database" in service["problems"][0]


def redefined(sql):
    return f"CREATE TABLE e(a); PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = '{sql}' WHERE name = 'e';"


@pytest.mark.tiers("ns")
@pytest.mark.parametrize(
    ("sql", "why"),
    [
        (redefined("CREATE TABLE e(a);\n.print X\nSELECT 1"), "one statement"),
        (redefined("CREATE TABLE e(a); SELECT 1"), "one statement"),
        (redefined("CREATE TABLE e(a) /* open"), "one statement"),
        (redefined("CREATE TABLE e(a,\ngo\n)"), "one statement"),
        ('CREATE TABLE "e\n.print X" (a);', "starts with a dot"),
    ],
)
def test_no_script_carries_more_than_a_definition(db, wks, sql, why):
    wks.sh('sqlite3 -bail db/app.db ".dbconfig defensive off" "$(cat)"', input=sql)
    assert db.diff()["schema"]
    result = wks("db", "diff", "--sql", status=None)
    assert result.returncode != 0 and result.out == "" and why in result.err


@pytest.mark.tiers("ns")
def test_no_value_starts_a_line_with_a_dot(db, wks):
    db.run("INSERT INTO bag VALUES ('a;' || char(10) || '.print X', 1);")
    script = wks("db", "diff", "--sql").out
    assert "INSERT" in script and "\n.print" not in script


def test_a_change_shows_though_the_files_time_is_put_back(db, wks):
    wks.sh(f"touch -r db/app.db /tmp/then; {CLIENT} 'UPDATE keyed SET v = 2 WHERE id = 1'; touch -r /tmp/then db/app.db")
    assert counts(db.diff()) == {"keyed": (0, 1, 0)}


def test_the_shell(db, wks):
    wks.sh("true", "--keep")
    assert wks("db", "shell", input="SELECT count(*) FROM many;").out == "1500\n"


def test_the_script_of_every_kind_of_change(db):
    db.replay("".join(f"{sql};\n" for sql in ONCE))
    db.replay("DROP TABLE words; DROP TABLE parent;")


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 40))])
@pytest.mark.tiers("ns")
def test_the_script_of_a_random_workload(db, seed):
    db.replay(workload(seed, VALUES, ONCE))


@pytest.mark.tiers("ns")
def test_a_failed_seed_says_why(wks, repo):
    services(repo, sqlite={"seed": "seed.sql"})
    repo.write("seed.sql", "INSERT INTO absent VALUES (1);")
    assert "no such table: absent" in wks.sh("true", status=125).err
    repo.write("seed.sql", "begin; create table z(a); -- no end")
    assert "leaves a transaction open" in wks.sh("true", status=125).err
    repo.write(".gitignore", "seed.sql\n")
    assert '"include"' in wks.sh("true", status=125).err


def test_a_tracked_file_starts_from_the_reference_and_counts_as_code(wks, repo):
    make_file(repo / "app.db", "tracked")
    make_file(repo / "seed.db", "seeded")
    services(repo, sqlite={"seed": "seed.db", "migrate": "sqlite3 app.db \"INSERT INTO t VALUES ('migrated')\""})
    repo.commit()
    for change in (lambda: None, lambda: make_file(repo / "app.db", "edited"), (repo / "app.db").unlink):
        change()
        assert wks.sh("sqlite3 app.db 'SELECT * FROM t'").out == "seeded\nmigrated\n"
        assert code_changes(wks) == []
    repo.git("checkout", "app.db")
    wks.sh("sqlite3 app.db 'DELETE FROM t'")
    assert code_changes(wks) == ["diff --git a/app.db b/app.db"]


@pytest.mark.tiers("ns")
def test_the_repos_own_file_is_the_reference(wks, repo):
    db = Branches(wks, "sqlite3 -bail app.db", "sqlite3 app.db .dump")
    services(repo, sqlite={})
    assert counts(db.replay("CREATE TABLE t (v); INSERT INTO t VALUES (1);")) == {"t": (1, 0, 0)}
    for value, encoding in (("one", "UTF-8"), ("é\U0001f600", "UTF-16be")):
        make_file(repo / "app.db", value, encoding)
        changed = db.replay("UPDATE t SET v = v || char(9, 1);")
        assert rows(changed, "t") == [({"v": value}, None), (None, {"v": value + "\t\x01"})]
        assert code_changes(wks) == []


@pytest.mark.tiers("ns")
def test_an_import_replaces_the_seed(wks, fresh_repo, tmp_path):
    make_file(tmp_path / "real.db", "imported")
    fresh_repo.write("seed.sql", "CREATE TABLE t (v);")
    services(fresh_repo, sqlite={"seed": "seed.sql"})
    wks("db", "import", tmp_path / "real.db", cwd=fresh_repo)
    assert wks.sh("sqlite3 app.db 'SELECT * FROM t'", cwd=fresh_repo).out == "imported\n"
