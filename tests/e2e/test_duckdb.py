"""DuckDB files as services. Its npm package serves as the library, and conda-forge's build as the program."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import npm
from support.data import services
from support.dbfiles import TEXTS, Branches, counts, rows, schema, workload
from support.host import read_line

pytestmark = pytest.mark.tiers("ns")

SEED = '''
CREATE TABLE keyed (id INTEGER PRIMARY KEY, v TEXT, w TEXT COLLATE NOCASE);
INSERT INTO keyed VALUES (1, '1', 'a'), (2, NULL, 'b'), (3, 'c', ''), (4, '1', 'd');
CREATE TABLE bag (a TEXT, b TEXT COLLATE NOCASE);
INSERT INTO bag VALUES ('1', 'x'), ('1', 'x'), ('1', 'x'), ('1', 'X'), (NULL, NULL);
CREATE SCHEMA "other one";
CREATE TABLE "other one"."odd "" name" ("the key" DATE PRIMARY KEY, b BLOB, l TEXT[], s STRUCT(x DOUBLE), i INTERVAL);
INSERT INTO "other one"."odd "" name" VALUES ('2020-01-02', '\\x00\\xFF', ['a,b', NULL], {x: 0.1}, '1 month');
CREATE SEQUENCE numbers;
CREATE TABLE parent (id INTEGER PRIMARY KEY DEFAULT nextval('numbers'), mail TEXT UNIQUE, big AS (upper(mail)));
CREATE TABLE child (parent INTEGER REFERENCES parent (id), n INTEGER);
INSERT INTO parent (mail) VALUES ('a'), ('b');
INSERT INTO child VALUES (1, 7);
CREATE TABLE many AS SELECT range AS n FROM range(1500);
CREATE TABLE indexed AS SELECT 1 AS n;
CREATE INDEX by_n ON indexed (n);
CREATE VIEW ids AS SELECT id FROM keyed;
CREATE MACRO plus(a, b := 1) AS a + b;
'''
ODD = '"other one"."odd "" name"'
VALUES = [*TEXTS, "'a' || chr(0) || chr(13) || chr(10)"]
ONCE = [
    "ALTER TABLE keyed ADD COLUMN extra INTEGER DEFAULT 5",
    "ALTER TABLE bag ADD COLUMN c DOUBLE",
    "ALTER TABLE many ALTER n TYPE DOUBLE; ALTER TABLE many RENAME TO few",
    f"UPDATE {ODD} SET b = '\\x5C', l = ['NULL', '', 'it''s]'], s = {{x: 'nan'}}, i = '3 days'",
    "INSERT INTO parent (mail) VALUES ('c'); INSERT INTO child SELECT max(id), 8 FROM parent",
    "DELETE FROM parent WHERE id = 2",
    "UPDATE child SET n = 9",
    "DROP INDEX by_n; CREATE UNIQUE INDEX by_n ON indexed (n)",
    "CREATE VIEW z AS SELECT 1 AS n; CREATE VIEW a AS FROM z; DROP VIEW ids",
    "CREATE OR REPLACE MACRO plus(a, b := 2) AS a + b; CREATE MACRO every() AS TABLE FROM indexed",
    "CREATE TYPE mood AS ENUM ('up', 'down'); CREATE TABLE moods AS SELECT 'up'::mood AS m",
    "CREATE SCHEMA more; CREATE SEQUENCE more.s; CREATE TABLE more.t (n INTEGER CHECK (n > 0));"
    " CREATE VIEW more.v AS SELECT 1",
]
# Runs each line of stdin as it comes, or with an argument all of it at once.
NODE_CLIENT = """
const { DuckDBInstance } = require("@duckdb/node-api");
(async () => {
  const db = await (await DuckDBInstance.create("app.duckdb")).connect();
  const texts = process.argv[2] ? [require("fs").readFileSync(0, "utf8")]
                                : require("readline").createInterface({ input: process.stdin });
  for await (const text of texts) if (text.trim()) console.log((await db.runAndReadAll(text)).getRows().join());
})();
"""


@pytest.fixture(scope="module")
def program() -> Path:
    folder = Path(os.environ["WKS_TEST_CACHE"], "duckdb-cli")
    if not (folder / "bin/duckdb").exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is not on PATH")
        flags = ["-q", "-y", "-r", f"{folder}.root", "-p", folder, "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", *flags, "duckdb-cli"], check=True, timeout=600)
    return folder / "bin/duckdb"


def dump(client: str) -> str:
    export = "EXPORT DATABASE '/tmp/dump' (FORMAT csv, NULLSTR 'null!')"
    return f'echo "{export}" | {client} >/dev/null; cd /tmp/dump; grep -a "" *'


@pytest.fixture(params=["program", "library"])
def db(request, wks, repo) -> Branches:
    repo.write("seed.sql", "\ufeff" + SEED.replace("\n", "\r\n"))
    if request.param == "program":
        wks.configure(tools=[str(request.getfixturevalue("program"))])
        services(repo, duckdb={"seed": "seed.sql"})
        client = "duckdb -bail -list -noheader app.duckdb"
        return Branches(wks, client, dump(client))
    modules = npm.install("@duckdb/node-api", "2.0.0-r.1").parent
    shutil.copytree(modules, repo / "vendor", copy_function=os.link)
    repo.write(".gitignore", "vendor\nnode_modules\n")
    repo.write("client.js", NODE_CLIENT)
    wks.configure(tools=["node"], include=["vendor"])
    services(repo, {"setup": "cp -r vendor node_modules"}, duckdb={"seed": "seed.sql"})
    return Branches(wks, "node client.js all", dump("node client.js all"))


def test_without_duckdb_the_error_names_tools(wks, repo):
    services(repo, duckdb={})
    assert '"tools"' in wks.sh("true", status=125).err


@pytest.mark.slow
def test_only_the_net_change_shows(db, wks):
    assert wks.sh('test "$DATABASE_URL" = "duckdb:///$PWD/app.duckdb"')
    assert not db.diff()
    assert not db.run("BEGIN; DROP TABLE bag; ROLLBACK; UPDATE keyed SET v = v; VACUUM; CHECKPOINT;")
    assert "app.duckdb" not in wks("diff").out


@pytest.mark.slow
def test_values_are_compared_exactly(db):
    changed = db.replay(
        f"""UPDATE keyed SET w = 'A' WHERE id = 1; UPDATE keyed SET v = '' WHERE id = 2;
        DELETE FROM bag WHERE rowid < 2; UPDATE {ODD} SET b = '\\x00\\xFE', i = '3 days';"""
    )
    assert rows(changed, "keyed") == [
        ({"id": "1", "w": "a"}, {"id": "1", "w": "A"}),
        ({"id": "2", "v": None}, {"id": "2", "v": ""}),
    ]
    assert rows(changed, "bag") == [({"a": "1", "b": "x"}, None)] * 2
    ((old, new),) = rows(changed, 'other one.odd " name')
    assert old == {"the key": "2020-01-02", "b": "\\x00\\xFF", "i": "1 month"}
    assert new == {"the key": "2020-01-02", "b": "\\x00\\xFE", "i": "3 days"}


@pytest.mark.slow
def test_schema_changes_and_counts_past_the_cap(db):
    changed = db.replay(
        """ALTER TABLE keyed ADD COLUMN extra INT; DROP INDEX by_n; DROP VIEW ids; DROP MACRO plus;
        DROP TABLE many; INSERT INTO parent (mail) VALUES ('c');"""
    )
    assert schema(changed) == {
        ("altered", "table", "keyed"),
        ("created", "column", "keyed.extra"),
        ("dropped", "index", "by_n"),
        ("dropped", "view", "ids"),
        ("dropped", "macro", "plus"),
        ("dropped", "table", "many"),
        ("altered", "sequence", "numbers"),
    }
    assert {name: n for name, n in counts(changed).items() if any(n)} == {"many": (0, 0, 1500), "parent": (1, 0, 0)}


@pytest.mark.slow
def test_a_client_that_holds_the_lock_is_neither_awaited_nor_hurt(db, wks):
    client = wks.start("run", "--", *db.client.removesuffix(" all").split(), stdin=subprocess.PIPE)
    client.stdin.write(b"DELETE FROM keyed WHERE id = 1; BEGIN; DELETE FROM bag; SELECT 'held';\n")
    client.stdin.flush()
    assert read_line(client.stdout).strip() == b"held"
    assert counts(db.diff()) == {"keyed": (0, 0, 1)}
    client.communicate(b"COMMIT;\n", timeout=240)
    assert client.returncode == 0
    assert counts(db.diff()) == {"keyed": (0, 0, 1), "bag": (0, 0, 5)}


@pytest.mark.slow
def test_a_deleted_or_ruined_file(db, wks):
    wks.sh("rm app.duckdb")
    gone = db.diff()
    assert gone["change"] == "dropped" and counts(gone)["many"] == (0, 0, 1500)
    wks.sh("seq 9000 >app.duckdb")
    (service,) = wks("db", "diff", "--json", status=None).json()["services"]
    assert "not a valid DuckDB database" in service["problems"][0]


@pytest.mark.slow
def test_the_shell_and_a_failed_seed(db, wks, repo):
    wks.sh("true", "--keep")
    assert "1500" in wks("db", "shell", input="SELECT count(*) FROM many;").out
    repo.write("seed.sql", "INSERT INTO absent VALUES (1);")
    assert "absent does not exist" in wks.sh("true", status=125).err


@pytest.mark.slow
def test_the_script_of_every_kind_of_change(db):
    db.replay("".join(f"{sql};\n" for sql in ONCE))
    db.replay("".join(f"{sql};\n" for sql in ONCE if "parent" not in sql))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_script_of_a_random_workload(db, seed):
    db.replay(workload(seed, VALUES, ONCE))
