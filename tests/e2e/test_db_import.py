"""wks db import, from a real PostgreSQL and a real Redis on this machine's loopback."""

import fcntl
import glob
import os
import shutil
import socket
import sqlite3
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import pytest
import test_duckdb
from support.data import PACKAGES, services
from support.host import read_line
from support.wks import IMAGE_TIMEOUT
from test_redis import FAR

PASSWORD = "made-up p@ss/w:rd"
SECRET = "alice@private.example"
MASK = "update people set email = 'masked';"
SCHEMA = f"""
create role reader;
create table people (id int primary key, email text, note text);
insert into people values (1, '{SECRET}', e'it''s\\nGRANT ALL ON x TO y;');
grant select on people to reader;
create function body() returns text language sql as $$ select '
GRANT kept;
ALTER TABLE kept OWNER TO kept;' $$;
create foreign data wrapper far;
create server away foreign data wrapper far;
create user mapping for public server away options (password 'mapped-login');
"""


program = test_duckdb.program


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def output(*argv, **options) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def await_success(server, *argv):
    while subprocess.run(argv, capture_output=True).returncode:
        assert server.poll() is None, "the server has ended"
        time.sleep(0.02)


@pytest.fixture
def postgres(tmp_path):
    """The URL of a server that holds SCHEMA."""
    programs, data, port = Path(max(glob.glob("/usr/lib/postgresql/*/bin"))), tmp_path / "pg", free_port()
    (tmp_path / "password").write_text(PASSWORD)
    output(programs / "initdb", "-N", "-Uowner", "-Amd5", "-EUTF8", f"--pwfile={tmp_path}/password", data)
    server = subprocess.Popen([programs / "postgres", "-D", data, "-F", "-h127.0.0.1", f"-p{port}", "-k", ""])
    url = f"postgres://owner:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
    await_success(server, "psql", "-X", url, "-c", "select")
    output("psql", "-Xq", "-vON_ERROR_STOP=1", url, input=SCHEMA)
    yield url
    server.send_signal(2)
    server.wait()


@pytest.fixture
def redis(tmp_path):
    """The URL of a server with two keys, and its client's command line."""
    port = str(free_port())
    options = ["--save", "", "--requirepass", PASSWORD, "--repl-diskless-sync-delay", "0"]
    server = subprocess.Popen(["redis-server", "--bind", "127.0.0.1", "--port", port, *options], cwd=tmp_path)
    client = ["redis-cli", "-e", "--no-auth-warning", "-p", port, "-a", PASSWORD]
    await_success(server, *client, "mset", "email", SECRET, "plain", "kept")
    yield f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}", client
    server.terminate()
    server.wait()


@pytest.fixture
def here(cli, repo):
    cli.cwd = repo
    return cli


def stored(wks) -> dict[str, bytes]:
    files = list(wks.home.glob("state/imports/*/*"))
    assert all(file.stat().st_mode & 0o777 == 0o600 for file in files)
    return {file.name: file.read_bytes() for file in files if file.suffix != ".masked"}


def holders(wks, text: str) -> list[str]:
    """The files of wks's, images aside, that hold the text. Other tests' templates may, so use fresh_wks."""
    found = subprocess.run(["grep", "-rlsF", "-Dskip", text, wks.home], capture_output=True, text=True)
    return found.stdout.splitlines()


def spy_on(name: str, folder: Path) -> dict[str, str]:
    """Variables with which the real program's arguments are also written to folder/argv."""
    folder.mkdir()
    (folder / name).write_text(f'#!/bin/sh\necho "$@" >{folder}/argv\nexec {shutil.which(name)} "$@"\n')
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def make_sqlite(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript(f"pragma journal_mode=wal; create table people (email); insert into people values ('{SECRET}')")
    return db


def test_postgres_is_copied_without_its_password_owners_or_open_transactions(here, postgres, tmp_path):
    session = subprocess.Popen(["psql", "-XqAt", postgres], stdin=-1, stdout=-1, text=True, bufsize=1)
    session.stdin.write("begin; insert into people values (2, 'uncommitted'); select 'open';\n")
    assert session.stdout.readline() == "open\n"
    result = here("db", "import", postgres, "--json", env=spy_on("pg_dump", tmp_path / "spy"))
    assert session.communicate("commit; select count(*) from people;\n")[0] == "2\n"

    copy = stored(here)["postgres@postgres"].decode()
    assert result.json() == dict(service="postgres", engine="postgres", database=None, bytes=len(copy), masked=False)
    assert SECRET in copy and "\nGRANT kept;\nALTER TABLE kept OWNER TO kept;" in copy
    for absent in ("uncommitted", "reader", "TO owner", "mapped-login", "\\restrict", "\\unrestrict"):
        assert absent not in copy
    assert "made-up" not in (tmp_path / "spy/argv").read_text() + result.err
    assert not holders(here, "made-up")
    assert "postgres (postgres on port 5432; app from your import)" in here("recipe", "show").out

    for form in ("-Fp", "--inserts", "-Fc", "-Ft"):
        output("pg_dump", form, "-f", tmp_path / "dump", postgres)
        here("db", "import", tmp_path / "dump", "--database", "app")
        [copy] = (text.decode() for text in stored(here).values())
        assert "uncommitted" in copy and "GRANT ALL ON x TO y;" in copy and "OWNER TO kept" in copy
        assert "reader" not in copy and "TO owner" not in copy

    output("psql", "-Xq", postgres, "-c", "alter database postgres set work_mem = '5MB'")
    output("pg_dump", "--create", "--clean", "-f", tmp_path / "dump", postgres)
    assert (tmp_path / "dump").read_text().count("\\connect") == 2
    here("db", "import", tmp_path / "dump")
    [copy] = (text.decode() for text in stored(here).values())
    assert SECRET in copy and "\\connect" not in copy
    assert not [line for line in copy.splitlines() if " DATABASE " in line and not line.startswith("--")]

    before = stored(here)
    output("pg_dumpall", "-f", tmp_path / "dump", "-d", postgres, env={**os.environ, "PGPASSWORD": PASSWORD})
    assert "several databases" in here("db", "import", tmp_path / "dump", status=1).err
    refused = here("db", "import", postgres + "?password=made-up-wrong", status=1).err
    assert "password authentication failed" in refused and "made-up" not in refused
    assert stored(here) == before
    assert here("db", "import", "--remove", "--json").json() == {"removed": ["postgres"]}
    assert not stored(here) and "postgres" not in here("recipe", "show").out


def test_redis_is_copied_without_its_password(here, redis, tmp_path):
    url, client = redis
    here("db", "import", url, "--service", "cache", env=spy_on("redis-cli", tmp_path / "spy"))
    assert SECRET.encode() in stored(here)["cache@redis"]
    assert "made-up" not in (tmp_path / "spy/argv").read_text() and not holders(here, "made-up")
    assert output(*client, "dbsize") == "2\n"
    assert "WRONGPASS" in here("db", "import", url.replace("made-up", "other"), status=1).err


@pytest.mark.slow
def test_runs_at_once_leave_the_source_and_its_open_session_alone(wks, postgres):
    session = subprocess.Popen(["psql", "-XqAt", postgres], stdin=-1, stdout=-1, text=True, bufsize=1)
    session.stdin.write("begin; insert into people values (2); select pg_backend_pid();\n")
    backend = session.stdout.readline()
    wks.configure(packages=PACKAGES)
    wks("db", "import", postgres)
    ids = "select string_agg(id::text, ' ' order by id) from people"
    script = f"""psql -qc "insert into people values (1$0)"; echo ready; read _; psql -Atc "{ids}" """
    runs = [wks.start("run", "--", "sh", "-ec", script, str(n), stdin=-1) for n in range(4)]
    assert [read_line(run.stdout, IMAGE_TIMEOUT) for run in runs] == [b"ready\n"] * 4
    assert [run.communicate(b"\n", 240)[0] for run in runs] == [b"1 1%d\n" % n for n in range(4)]
    assert session.communicate(f"commit; select pg_backend_pid(); {ids};\n")[0] == f"{backend}1 2\n"


@pytest.mark.slow
@pytest.mark.parametrize("append_only", ["yes", "no"])
def test_every_redis_database_arrives_with_its_expiries(wks, redis, append_only):
    url, client = redis
    output(*client, "config", "set", "appendonly", append_only)
    output(*client, input=f"SET soon 0 PXAT {FAR}\nSELECT 5\nSET plain five\nSET soon 5 PXAT {FAR + 5}\n")
    look = "DBSIZE\nMGET plain soon\nPEXPIRETIME plain\nPEXPIRETIME soon\n"
    look += f"SELECT 5\n{look}"
    expected = f"3 kept 0 -1 {FAR} OK 2 five 5 -1 {FAR + 5}".split()
    wks.configure(packages=PACKAGES)
    wks("db", "import", url)
    writes = "FLUSHALL\nSET plain branch\n"
    seen = wks.sh('redis-cli -u "$REDIS_URL"', input=look + writes, timeout=IMAGE_TIMEOUT).out
    assert seen.split() == [*expected, "OK", "OK"]
    assert output(*client, input=look).split() == expected


def test_sqlite_is_copied_with_what_its_log_has_committed(here, tmp_path):
    source = make_sqlite(tmp_path / "source")
    source.executescript("begin; insert into people values ('uncommitted')")
    here("db", "import", tmp_path / "source")
    source.execute("commit")
    (tmp_path / "copy").write_bytes(stored(here)["sqlite@sqlite"])
    assert sqlite3.connect(tmp_path / "copy").execute("select * from people").fetchall() == [(SECRET,)]


def test_a_duckdb_file_in_use_is_refused(here, tmp_path):
    with open(tmp_path / "data", "wb", buffering=0) as file:
        file.write(bytes(8) + b"DUCK" + bytes(100))
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert "open for writing" in here("db", "import", file.name, status=1).err
    assert here("db", "import", file.name, "--json").json()["engine"] == "duckdb"


def test_bad_input_is_refused_without_repeating_a_login(here, repo):
    services(repo, one={"engine": "postgres"}, two={"engine": "postgres"}, redis={})
    for name, content in {"a.sql": "select 1;", "empty": "", "a.gz": b"\x1f\x8b\x08\0"}.items():
        repo.write(name, content)
    repo.write("notes", "-- update a;\r\n/* update b; /* nested */\nupdate c; */ ;\n# SET d e\n")
    for args, words in [
        (["a.sql", "--service", "one", "--mask", "notes"], "only comments"),
        (["a.sql", "--mask", "a.sql", "--no-mask"], "not both"),
        (["mysql://me:made-up@127.0.0.1/app"], "must start with postgres://"),
        (["postgres://me:made-up/x@127.0.0.1/app"], "%2F"),
        (["host=127.0.0.1 password=made-up"], "must start with"),
        (["missing"], "No such file"),
        (["empty"], "is empty"),
        (["a.gz"], "gunzip"),
        (["."], "no regular file"),
        (["a.sql"], "both one and two"),
        (["a.sql", "--service", "redis"], "is redis, and this is SQL"),
        (["a.sql", "--service", "../x"], "letters, digits"),
        (["a.sql", "--service", "one", "--mask", "empty"], "would mask nothing"),
        ([], "give a SOURCE"),
    ]:
        result = here("db", "import", *args, status=None)
        assert result.returncode and words in result.err and "made-up" not in result.err, result
    assert not stored(here)


@pytest.mark.slow_when_emulated
def test_runs_see_only_masked_data(fresh_wks, repo, postgres, redis, tmp_path):
    wks = fresh_wks
    wks.configure(packages=PACKAGES)
    make_sqlite(tmp_path / "source").close()
    (tmp_path / "mask.sql").write_bytes(b"\xef\xbb\xbfupdate people set email = 'masked';\r\n")
    (tmp_path / "mask.redis").write_bytes(b"# no addresses\r\n\r\nSET email masked\r\n")
    wks("db", "import", postgres, "--mask", tmp_path / "mask.sql")
    wks("db", "import", redis[0], "--mask", tmp_path / "mask.redis")
    wks("db", "import", tmp_path / "source", "--mask", tmp_path / "mask.sql")
    assert len(stored(wks)) == 3
    script = """psql -At "$DATABASE_URL" -c 'select email from people'
        redis-cli -u "$REDIS_URL" mget email plain; env >&2"""
    result = wks.sh(script)
    assert result.out.split() == ["masked", "masked", "kept"] and "made-up" not in result.err
    assert b"masked" in stored(wks)["sqlite@sqlite"]
    assert not holders(wks, SECRET) and not holders(wks, "made-up")


@pytest.mark.slow
def test_a_masking_script_that_fails_keeps_nothing(fresh_wks, postgres, redis, tmp_path):
    wks = fresh_wks
    wks.configure(packages=PACKAGES)
    make_sqlite(tmp_path / "source").close()
    for source, script, words in [
        (postgres, "update persons set email = '';", 'relation "persons" does not exist'),
        (redis[0], "HSET email a b\nSET email masked", "WRONGTYPE"),
        (redis[0], 'SET email "masked', "no command"),
        (redis[0], "MULTI\nSET email masked", "MULTI open"),
        (redis[0], "MULTI\nHSET email a b\nEXEC", "WRONGTYPE"),
        (tmp_path / "source", "update persons set email = '';", "no such table"),
        (tmp_path / "source", "begin; update people set email = '';", "transaction"),
    ]:
        (tmp_path / "mask").write_text(script)
        said = wks("db", "import", source, "--mask", tmp_path / "mask", status=1).err
        assert words in said and "the masking failed: the script " in said
        assert not any(noise in said for noise in ("/bin/sh", "LOG:", "STATEMENT:", "\\x00")), said
        assert not stored(wks) and not holders(wks, SECRET)
    (tmp_path / "mask").write_text("begin; update people set email = 'masked';")
    wks("db", "import", postgres, "--mask", tmp_path / "mask")
    assert stored(wks) and not holders(wks, SECRET)


@pytest.mark.slow
def test_full_text_indexes_keep_no_unmasked_words(wks, tmp_path):
    wks.configure(packages=PACKAGES)
    source, mask, word = tmp_path / "source", tmp_path / "mask", "zebrasecret"
    db = sqlite3.connect(source)
    db.executescript(f"""
        create table people (email); insert into people values ('{word}');
        create virtual table f using fts5(email); insert into f values ('{word}');
        create virtual table "o'l""d" using fts4(email); insert into "o'l""d" values ('{word}');
        create virtual table outside using fts5(email, content=people); insert into outside(outside) values ('rebuild');
        create virtual table words using fts5vocab(f, row);
        create virtual table bare5 using fts5(email, content=''); insert into bare5 values ('{word}');
        create virtual table bare4 using fts4(email, content=''); insert into bare4(docid, email) values (1, '{word}');
    """)
    db.close()
    script = "".join(f"update {table} set email = 'masked';" for table in ("people", "f", '"o\'l""d"'))
    for table in ("bare5", "bare4"):
        mask.write_text(script)
        assert f"{table} is contentless" in wks("db", "import", source, "--mask", mask, status=1).err
        assert not stored(wks)
        script += f"drop table {table};"
    mask.write_text(script)
    wks("db", "import", source, "--mask", mask)
    assert not holders(wks, word)
    (tmp_path / "copy").write_bytes(stored(wks)["sqlite@sqlite"])
    assert sqlite3.connect(tmp_path / "copy").execute("select * from outside('masked')").fetchall() == [("masked",)]


@pytest.mark.slow
def test_a_masked_reference_is_not_unmasked_by_accident(fresh_wks, tmp_path):
    wks = fresh_wks
    wks.configure(packages=PACKAGES)
    source, mask = tmp_path / "source", tmp_path / "mask"
    make_sqlite(source).close()
    mask.write_text(f"/* comments /* do not nest here */ {MASK}")
    for release in ([source, "--no-mask"], ["--remove", "--service", "sqlite"]):
        wks("db", "import", source, "--mask", mask)
        assert "--no-mask" in wks("db", "import", source, status=1).err
        assert not holders(wks, SECRET)
        wks("db", "import", *release)
        wks("db", "import", source)
        wks("db", "import", source)
        assert SECRET.encode() in stored(wks)["sqlite@sqlite"]


@pytest.mark.slow
def test_duckdb_is_masked_with_the_users_program(fresh_wks, program, tmp_path):
    wks = fresh_wks
    source = tmp_path / "source.duckdb"
    env = {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    output(program, source, f"create table people as select '{SECRET}' as email")
    for script, status in [("update persons set email = ''", 1), ("begin; delete from people", 1), (MASK, 0)]:
        assert not stored(wks)
        (tmp_path / "mask").write_text(script)
        wks("db", "import", source, "--mask", tmp_path / "mask", env=env, status=status)
    (tmp_path / "copy.duckdb").write_bytes(stored(wks)["duckdb@duckdb"])
    assert output(program, "-list", "-noheader", tmp_path / "copy.duckdb", "from people") == "masked\n"
    assert not holders(wks, SECRET)
