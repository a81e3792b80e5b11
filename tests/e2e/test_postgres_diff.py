"""What `wks db diff` says of PostgreSQL, and that its script turns the reference into the branch."""

import re
import subprocess

import pytest
from support import pg_workload
from support.data import services

pytestmark = pytest.mark.slow_when_emulated

SEED = r"""
CREATE TABLE people (id int PRIMARY KEY, name text, badge int UNIQUE, photo bytea, tags text[], doc jsonb);
INSERT INTO people VALUES (1, 'Ann', 1, '\x00', '{a}', '{"a": 1}'), (2, '', 2, NULL, '{}', 'null'),
    (3, NULL, 3, '', NULL, NULL), (4, 'Dee', 4, NULL, NULL, NULL), (5, 'Eve', 5, NULL, NULL, NULL);
CREATE TABLE pets (id int PRIMARY KEY, owner int REFERENCES people ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO pets VALUES (1, 4), (2, 5);
CREATE TABLE bag (word text, n json);
INSERT INTO bag VALUES ('a', '1'), ('a', '1'), ('a', '1'), ('', NULL), (NULL, NULL);
CREATE TABLE big (id int PRIMARY KEY, filler text);
INSERT INTO big SELECT i, repeat('f', 100) FROM generate_series(1, 3000) i;
CREATE TABLE emptied AS SELECT generate_series(1, 1500) AS n;
CREATE TABLE essays (id int PRIMARY KEY, body text, n int);
INSERT INTO essays SELECT i, (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 900) g), 0
    FROM generate_series(1, 2) i;
CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY, n int);
INSERT INTO scratch VALUES (1, 1);
CREATE TABLE events (id int PRIMARY KEY, what text) PARTITION BY RANGE (id);
CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
CREATE TABLE late PARTITION OF events FOR VALUES FROM (10) TO (20);
INSERT INTO events VALUES (1, 'moves');
CREATE SCHEMA "Odd one";
CREATE TABLE "Odd one"."a""b'; \! c" ("Key :x" text PRIMARY KEY, "select" text);
CREATE TABLE prices (id serial PRIMARY KEY, cents int, note text);
INSERT INTO prices (cents, note) VALUES (150, 'x');
CREATE TABLE tickets (id int GENERATED ALWAYS AS IDENTITY);
CREATE VIEW dear AS SELECT id, cents FROM prices WHERE cents > 100;
CREATE VIEW dearest AS SELECT max(cents) FROM dear;
CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql AS 'SELECT $1 * 2';
"""
SETTINGS = {"databases": {"dev": {"seed": "dev.sql"}, "test": {"seed": "test.sql"}, "random": {"seed": "random.sql"}}}
PSQL = "psql -X -q -v ON_ERROR_STOP=1"
DUMP = "pg_dumpall --no-role-passwords"


@pytest.fixture
def db(wks, repo):
    repo.write("dev.sql", SEED)
    repo.write("test.sql", "CREATE TABLE marks (id int PRIMARY KEY); INSERT INTO marks VALUES (1);")
    repo.write("random.sql", pg_workload.SEED)
    services(repo, postgres=SETTINGS)
    return wks


def sorted_dump(text: str) -> list[str]:
    def sort_rows(copy: re.Match) -> str:
        return copy[1] + "".join(sorted(copy[2].splitlines(keepends=True)))

    assert "dump complete" in text
    text = re.sub(r"^(COPY [^\n]* FROM stdin;\n)(.*?)^\\\.\n", sort_rows, text, flags=re.M | re.S)
    return [line for line in text.split("\n") if not re.match(r"\\(un)?restrict |--|$", line)]


def report(wks) -> dict:
    (service,) = wks("db", "diff", "--json").json()["services"]
    return service


def run_and_replay(wks, repo, sql: str, client: str = PSQL, dump: str = DUMP) -> dict:
    """Returns the report, having checked that its script gives a new branch the same dump."""
    repo.write("work.sql", sql)
    wanted = wks.sh(f"{client} -f work.sql >/dev/null; {dump}").out
    service = report(wks)
    assert (service["problems"], service["script_problem"]) == ([], None)
    repo.write("work.sql", wks("db", "diff", "--sql").out)
    replayed = wks.sh(f"psql -X -q -f work.sql >/dev/null; test ! -e escaped; {dump}").out
    assert sorted_dump(replayed) == sorted_dump(wanted)
    return service


def database(service: dict, name: str = "dev") -> dict:
    (found,) = (d for d in service["databases"] if d["name"] == name)
    return found


def tables(service: dict, name: str = "dev") -> dict:
    return {t["name"].removeprefix("public."): t for t in database(service, name)["tables"]}


def counts(service: dict, name: str = "dev") -> dict:
    return {key: (t["inserted"], t["updated"], t["deleted"]) for key, t in tables(service, name).items()}


def schema(service: dict, name: str = "dev") -> dict:
    parts = database(service, name)["schema"]
    return {(p["kind"], p["name"].removeprefix("public.")): (p.get("old"), p.get("new")) for p in parts}


def pairs(table: dict) -> list:
    """Of updated rows."""
    return [(row["key"] | row["old"], row["key"] | row["new"]) for row in table["rows"] if "key" in row]


def test_work_that_leaves_no_change_shows_nothing(db, repo):
    repo.write(
        "work.sql",
        """BEGIN; DELETE FROM people; DROP TABLE bag; TRUNCATE big; ROLLBACK;
        UPDATE people SET name = name; UPDATE bag SET word = word; UPDATE scratch SET n = n;
        VACUUM FULL big; VACUUM FULL essays; REINDEX TABLE people; ANALYZE;
        INSERT INTO events VALUES (2, 'brief'); DELETE FROM events WHERE id = 2;
        CREATE TEMP TABLE mine (id serial PRIMARY KEY); CREATE TABLE brief (); DROP TABLE brief;
        DROP VIEW dearest; CREATE VIEW dearest AS SELECT max(cents) FROM dear;""",
    )
    db.sh(f"{PSQL} -f work.sql")
    assert db("db", "diff", "--json").json()["services"] == []


def test_rows(db, repo):
    service = run_and_replay(
        db,
        repo,
        r"""
        UPDATE people SET photo = '\x00ff', tags = '{a,NULL,"b c"}', doc = '{"a": [2]}', badge = 0 WHERE id = 1;
        UPDATE people SET name = NULL, badge = 1 WHERE id = 2;
        UPDATE people SET badge = 2 WHERE id = 1;
        UPDATE people SET name = '' WHERE id = 3;
        DELETE FROM people WHERE id = 4;
        UPDATE people SET id = 50 WHERE id = 5;
        DELETE FROM bag WHERE ctid IN ('(0,1)', '(0,2)') OR word = '';
        COPY bag FROM stdin;
b	[1]
b	[1]
\.
        UPDATE big SET filler = 'short' WHERE id % 2 = 0;
        DELETE FROM big WHERE id > 2800;
        VACUUM big;
        UPDATE essays SET n = 1 WHERE id = 1;
        UPDATE essays SET body = body || '.' WHERE id = 2;
        UPDATE scratch SET n = 2;
        UPDATE events SET id = 11;
        INSERT INTO "Odd one"."a""b'; \! c" VALUES (E'\\'');\n\\! touch escaped\n', E':USER \x1b[2J\r\\');
        INSERT INTO prices (cents) VALUES (1);
        SELECT nextval('tickets_id_seq');
        \connect test
        INSERT INTO marks VALUES (2);
        """,
    )
    assert counts(service) == {
        "people": (1, 3, 2),
        "pets": (0, 1, 1),
        "bag": (2, 0, 3),
        "big": (0, 1400, 200),
        "essays": (0, 2, 0),
        "scratch": (0, 1, 0),
        "early": (0, 0, 1),
        "late": (1, 0, 0),
        '"Odd one"."a""b\'; \\! c"': (1, 0, 0),
        "prices": (1, 0, 0),
    }
    assert counts(service, "test") == {"marks": (1, 0, 0)}
    assert schema(service) == {
        ("sequence value", "prices_id_seq"): ("last value 1", "last value 2"),
        ("sequence value", "tickets_id_seq"): ("next value 1", "last value 1"),
    }
    found = tables(service)
    assert pairs(found["people"])[:3] == [
        (
            {"id": "1", "badge": "1", "photo": r"\x00", "tags": "{a}", "doc": '{"a": 1}'},
            {"id": "1", "badge": "2", "photo": r"\x00ff", "tags": '{a,NULL,"b c"}', "doc": '{"a": [2]}'},
        ),
        ({"id": "2", "name": "", "badge": "2"}, {"id": "2", "name": None, "badge": "1"}),
        ({"id": "3", "name": None}, {"id": "3", "name": ""}),
    ]
    assert pairs(found["essays"])[0] == ({"id": "1", "n": "0"}, {"id": "1", "n": "1"})
    assert (found["bag"]["key"], found["big"]["before"], found["big"]["omitted_rows"]) == ([], 3000, 600)


def test_schema(db, repo):
    service = run_and_replay(
        db,
        repo,
        r"""
        TRUNCATE emptied;
        DROP TABLE big;
        DROP VIEW dear CASCADE;
        ALTER TABLE prices ALTER cents TYPE numeric(8,2) USING cents / 100.0, ALTER note SET DEFAULT 'C:\';
        CREATE VIEW dear AS SELECT id, cents FROM prices WHERE cents > 1;
        CREATE VIEW dearest AS SELECT max(cents) FROM dear;
        ALTER SEQUENCE prices_id_seq INCREMENT 5;
        ALTER TABLE essays ALTER n TYPE bigint, ALTER n SET NOT NULL;
        ALTER TABLE people RENAME name TO called;
        ALTER TABLE people DROP photo, ADD age int NOT NULL DEFAULT 7 CHECK (age > 0);
        ALTER TABLE bag RENAME TO sack;
        CREATE INDEX by_what ON events (what);
        CREATE OR REPLACE FUNCTION twice(int) RETURNS int LANGUAGE sql AS $$SELECT $1 + $1 -- \! it's
        $$;
        CREATE EXTENSION citext;
        CREATE TYPE size AS ENUM ('s', 'l');
        CREATE TYPE point2 AS (x int, y size);
        CREATE TYPE span AS RANGE (subtype = float8);
        CREATE DOMAIN email AS citext NOT NULL CHECK (VALUE LIKE '%@%');
        CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int, initcond = '0');
        CREATE TABLE fresh (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at point2, mail email[],
            "USER" int, twice int GENERATED ALWAYS AS (id * 2) STORED, CHECK (mail[1: "USER"] <> '{}'));
        INSERT INTO fresh (at, mail) VALUES ('(1,l)', '{a@b}');
        CREATE MATERIALIZED VIEW sums AS SELECT total(id) FROM fresh;
        CREATE UNIQUE INDEX ON sums (total);
        CREATE RULE keep AS ON DELETE TO fresh DO INSTEAD NOTHING;
        CREATE STATISTICS both_of ON id, twice FROM fresh;
        CREATE ROLE reader;
        ALTER ROLE reader SET search_path = "Odd one", public;
        GRANT SELECT ON fresh TO reader;
        ALTER TABLE scratch OWNER TO reader;
        ALTER TABLE fresh ENABLE ROW LEVEL SECURITY, REPLICA IDENTITY FULL, ALTER mail SET STORAGE MAIN;
        CREATE POLICY few ON fresh FOR SELECT TO reader USING (id < 5);
        COMMENT ON TABLE pets IS E'\n\\! touch escaped';
        DROP DATABASE test;
        CREATE DATABASE "New 'one' \! x";
        \connect "dbname='New \'one\' \\! x'"
        CREATE TABLE first AS SELECT 1 AS n;
        """,
    )
    assert counts(service) == {
        "emptied": (0, 0, 1500),
        "big": (0, 0, 3000),
        "prices": (0, 1, 0),
        "people": (0, 5, 0),
        "fresh": (1, 0, 0),
        "sums": (1, 0, 0),
    }
    assert pairs(tables(service)["prices"]) == [({"id": "1", "cents": "150"}, {"id": "1", "cents": "1.50"})]
    parts = schema(service)
    assert parts["table", "big"] == ("TABLE", None)
    assert parts["table", "sack"] == ("public.bag TABLE", "public.sack TABLE")
    assert parts["column", "essays.n"] == ("integer", "bigint NOT NULL")
    assert parts["column", "prices.note"] == ("text", r"text DEFAULT 'C:\'::text")
    assert parts["column", "people.called"] == ("name text", "called text")
    assert parts["column", "people.photo"] == ("bytea", None)
    assert parts["constraint", "people.people_age_check"] == (None, "CHECK ((age > 0))")
    assert parts["index", "by_what"] == (None, "USING btree (what)")
    assert "INCREMENT 5" in parts["sequence", "prices_id_seq"][1]
    assert all(parts["view", "dear"]) and all(parts["function", "twice(integer)"])
    assert (database(service, "test")["change"], counts(service, "test")) == ("dropped", {"marks": (0, 0, 1)})
    assert counts(service, "New 'one' \\! x") == {"first": (1, 0, 0)}


@pytest.mark.parametrize(
    "sql, reason",
    [
        ("CREATE OPERATOR === (function = int4eq, leftarg = int, rightarg = int)", "operator public.==="),
        pytest.param(
            "CREATE MATERIALIZED VIEW old AS TABLE pets; DELETE FROM pets", "view public.old", marks=pytest.mark.slow
        ),
    ],
)
def test_a_change_that_the_script_cannot_make_spoils_it(db, repo, sql, reason):
    repo.write("work.sql", sql)
    db.sh(f"{PSQL} -f work.sql")
    assert schema(report(db))
    refused = db("db", "diff", "--sql", status=None)
    assert refused.returncode != 0 and refused.out == "" and reason in refused.err


@pytest.mark.slow
def test_a_live_diff_sees_what_is_committed_and_does_not_wait_out_a_lock(db):
    run = db.start("run", "--", *PSQL.split(), stdin=subprocess.PIPE)
    run.stdin.write(
        b"DELETE FROM pets; UPDATE essays SET n = 1; BEGIN; DELETE FROM bag; LOCK essays;\n\\echo held\n"
    )
    run.stdin.flush()
    assert run.stdout.readline() == b"held\n"
    (live,) = db("db", "diff", "--json", status=None).json()["services"]
    assert counts(live) == {"pets": (0, 0, 2)}
    assert len(live["problems"]) == 1 and re.search("public.essays.*lock timeout", live["problems"][0])
    run.communicate(b"COMMIT;\n", timeout=240)
    assert run.returncode == 0
    assert counts(report(db)) == {"pets": (0, 0, 2), "essays": (0, 2, 0), "bag": (0, 0, 5)}


@pytest.mark.parametrize("seed", [5, 9, *(pytest.param(n, marks=pytest.mark.slow) for n in range(10, 50))])
def test_the_script_of_a_random_workload_gives_the_same_dump(db, repo, seed):
    run_and_replay(db, repo, pg_workload.workload(seed), "psql -X -q -d random 2>/dev/null", "pg_dump random")


@pytest.mark.slow
def test_what_newer_servers_add_is_compared(db, repo):
    """Needs PostgreSQL 16; the part for 18 runs where the image has that."""
    run_and_replay(
        db,
        repo,
        r"""CREATE ROLE staff; CREATE ROLE ann; CREATE ROLE bob NOINHERIT;
        GRANT staff TO ann WITH INHERIT FALSE, SET FALSE;
        GRANT staff TO bob WITH INHERIT TRUE, ADMIN OPTION;
        CREATE DATABASE sorted TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'und' ICU_RULES '&b < a';
        SELECT 'ALTER TABLE people ADD CONSTRAINT named NOT NULL name NOT VALID'
        WHERE current_setting('server_version_num')::int >= 180000 \gexec
        """,
    )
    repo.write(
        "work.sql",
        "GRANT SET ON PARAMETER log_statement TO PUBLIC; CREATE PUBLICATION news FOR TABLES IN SCHEMA public;",
    )
    db.sh(f"{PSQL} -f work.sql")
    service = report(db)
    assert "parameter privileges" in str(service) and service["script_problem"]
    assert ("publication namespace", "public in publication news") in schema(service)
