"""The PostgreSQL service: its seeds, its branches, and what a run can do to its server."""

import gzip
import os
import subprocess

import pytest

from support.data import services
from support.host import read_line
from support.wks import IMAGE_TIMEOUT, after, network_env, wrap

SEED = """\ufeffCREATE TABLE notes (id int PRIMARY KEY, body text);\r
INSERT INTO notes VALUES (1, 'caf\u00e9');\r
CREATE UNLOGGED TABLE loose (id int PRIMARY KEY);\r
INSERT INTO loose VALUES (1);\r
"""
SCRIPT = """docker_process_sql -c "INSERT INTO notes VALUES (3, '$POSTGRES_USER in $POSTGRES_DB')"\n"""
IDS = "psql -Atc 'SELECT id FROM notes ORDER BY id' | xargs"
CHANGE = "psql -qc \"UPDATE notes SET body = 'changed' WHERE id = 1\""
SERVER = "head -n 1 postmaster.pid"


def build(wks, **options):
    return wks("run", "--", "true", env=network_env(), timeout=IMAGE_TIMEOUT, **options)


@pytest.fixture
def seeded(wks, repo):
    """One template serves all tests that use this."""
    more = gzip.compress(b"INSERT INTO notes VALUES (2, 'packed');", mtime=0)
    repo.commit({"db/first.sql": SEED, "db/more.sql.gz": more, "db/last.sh": SCRIPT, "db/test.sql": "CREATE TABLE t ();"})
    seeds = ["db/first.sql", "db/more.sql.gz", "db/last.sh"]
    databases = {"app": {}, "app_test": {"seed": "db/test.sql"}}
    services(repo, postgres={"seed": seeds, "databases": databases, "user": "dev", "password": "p@ss w/rd"})
    build(wks)
    return wks


def sh(wks, run, script):
    return wks("exec", run, "--", "sh", "-ec", script).out


def inserted(wks, run):
    [service] = wks("db", "diff", run, "--json").json()["services"]
    [database] = service["databases"]
    return {table["name"]: table["inserted"] for table in database["tables"]}


@pytest.mark.slow_when_emulated
def test_the_server_is_seeded_announced_and_ready(seeded):
    script = """
        echo "$DATABASE_URL"
        env -i psql "$DATABASE_URL" -Atc 'SELECT body FROM notes ORDER BY id'
        PGPASSWORD=any psql -d app_test -Atc 'SELECT count(*), current_user, current_setting($$is_superuser$$) FROM t'
        env -i psql -U dev app -Atc 'SELECT inet_client_addr() IS NULL'
        psql -Atc 'SELECT pg_current_wal_insert_lsn()::text = current_setting($$wks.reference$$)'
    """
    assert seeded.sh(script).out.splitlines() == [
        "postgresql://dev:p%40ss%20w%2Frd@localhost:5432/app",
        *("caf\u00e9", "packed", "dev in app"),
        *("0|dev|on", "t", "t"),
    ]


@pytest.mark.slow_when_emulated
@pytest.mark.parametrize("count", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_runs_at_once_see_nothing_of_each_other(seeded, count):
    script = f'psql -qc "INSERT INTO notes VALUES (10$0)"; echo ready; read _; {IDS}; dropdb app'
    runs = [seeded.start("run", "--", "sh", "-ec", script, str(n), stdin=subprocess.PIPE) for n in range(count)]
    assert [read_line(run.stdout) for run in runs] == [b"ready\n"] * count
    for n, run in enumerate(runs):
        assert run.communicate(b"\n", timeout=240)[0] == b"1 2 3 10%d\n" % n
        assert run.returncode == 0
    assert seeded.sh(IDS).out == "1 2 3\n"


@pytest.mark.slow_when_emulated
def test_checkpoint_rollback_and_fork_include_the_data(seeded):
    both = f"{IDS}; psql -Atc 'SET enable_seqscan = off' -qc 'SELECT id FROM loose ORDER BY id' | xargs"
    add = "psql -qc 'SET synchronous_commit = off' -c 'INSERT INTO notes VALUES ({0})' -c 'INSERT INTO loose VALUES ({0})'"
    seeded.sh(add.format(4), "--keep", "--name", "k")
    assert inserted(seeded, "k") == {"public.notes": 1, "public.loose": 1}
    seeded("checkpoint", "k", "four")
    sh(seeded, "k", add.format(5))
    seeded("fork", "k", "--name", "f")
    seeded("rollback", "k", "four")
    assert sh(seeded, "k", both) == "1 2 3 4\n1 4\n"
    assert sh(seeded, "f", both) == "1 2 3 4 5\n1 4 5\n"
    assert seeded("db", "shell", "f", input="SELECT 'sum ' || sum(id) FROM notes").out.count("sum 15") == 1
    assert inserted(seeded, "f") == {"public.notes": 2, "public.loose": 2}


RUINS = {
    "killed": f"psql -c \"COPY (SELECT) TO PROGRAM 'kill -9 \\$({SERVER})'\" || true",
    "locked": "(echo 'BEGIN; LOCK notes; SELECT 1;'; sleep 999) | psql -qAt >/tmp/held & until [ -s /tmp/held ]; do sleep 0.1; done",
    "shut-out": "psql -qc 'ALTER ROLE wks_admin NOLOGIN' -c 'ALTER ROLE dev NOLOGIN'",
    "dropped": "psql -qc 'DROP DATABASE postgres' -c \"ALTER ROLE ALL SET statement_timeout = '1ms'\"",
}


@pytest.mark.slow_when_emulated
@pytest.mark.parametrize("ruin", ["killed", *(pytest.param(name, marks=pytest.mark.slow) for name in list(RUINS)[1:])])
def test_a_run_that_ruins_its_server_still_has_a_diff(seeded, ruin):
    seeded.sh(f"{CHANGE}; {RUINS[ruin]}")
    assert '"changed"' in seeded("db", "diff", "--json").out


@pytest.mark.tiers("ns")
def test_a_failed_seed_shows_the_servers_error(wks, repo):
    services(repo, postgres={"seed": "seed.sql"})
    repo.commit({"seed.sql": "SELECT 1;\nINSERT INTO nowhere VALUES (1);\nSELECT 2;\n"})
    assert 'seed.sql:2: ERROR:  relation "nowhere" does not exist' in build(wks, status=125).err


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_a_seed_that_leaves_a_transaction_open_fails(wks, repo):
    services(repo, postgres={"seed": "seed.sql"})
    repo.commit({"seed.sql": "BEGIN; CREATE TABLE z (a int);"})
    assert "leaves a transaction open" in build(wks, status=125).err


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_an_ignored_seed_needs_include(wks, repo):
    services(repo, postgres={"seed": "seed.sql"})
    repo.commit({".gitignore": "seed.sql\n", "seed.sql": SEED})
    assert "include" in build(wks, status=125).err


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_archives_of_every_format_are_seeds(seeded, repo):
    script = "for f in c t d; do pg_dump -F$f -f /tmp/$f; done; cd /tmp; gzip <t >z; tar -c c t d z"
    subprocess.run(["tar", "-x"], input=seeded.sh(script).stdout, cwd=repo, check=True)
    services(repo, postgres={"databases": {name: {"seed": name} for name in "ctdz"}, "port": 6543})
    assert seeded.sh(f"for d in c t d z; do PGDATABASE=$d {IDS}; done").out == "1 2 3\n" * 4


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_it_needs_no_subordinate_ids(fresh_wks, repo, tmp_path):
    services(repo, postgres={"seed": "seed.sql"})
    repo.commit({"seed.sql": SEED})
    build(fresh_wks)
    back = f"unshare --map-user={os.getuid()} --map-group={os.getgid()}"
    wks = wrap(fresh_wks, tmp_path, f"unshare --map-root-user --mount {after('mount --bind /dev/null /etc/subuid')} {back}")
    assert wks.sh(f"! sudo -n true; {CHANGE}; {IDS}", timeout=IMAGE_TIMEOUT).out == "1\n"
    assert '"changed"' in wks("db", "diff", "--json").out
