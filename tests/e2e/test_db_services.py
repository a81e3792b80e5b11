"""Which services a repo has, from its settings or its Compose file, and when they are seeded anew."""

import json
import os

import pytest
from support.data import services
from support.wks import IMAGE_TIMEOUT, network_env

APP = """
services:
  app:
    image: example.test/app
    volumes: [..:/work]
"""
DATABASES = """
  db:
    image: postgres:9.6-alpine
    environment: {POSTGRES_USER: shop, POSTGRES_PASSWORD: pa$$word}
    volumes: [data:/var/lib/postgresql/data, ../init:/docker-entrypoint-initdb.d]
    networks: {default: {aliases: [pg.internal]}}
  cache:
    image: docker.io/library/redis
    command: redis-server --appendonly yes --requirepass "two words"
"""


@pytest.fixture
def here(cli, repo):
    cli.cwd = repo
    return cli


def compose(repo, text: str, **settings) -> None:
    recipe = {"dockerComposeFile": "compose.yml", "service": "app", "customizations": {"wks": settings}}
    repo.write(".devcontainer/devcontainer.json", json.dumps(recipe))
    repo.write(".devcontainer/compose.yml", text)
    repo.write("init/2-rows.sql", "insert into t values ('seeded');")
    repo.write("init/1-tables.sql", "create table t (x text);")
    repo.write("init/README.md")


def test_bad_settings_are_refused_with_their_place(here, repo):
    for name, member, words in [
        ("postgres", '"seed": "../x.sql"', "no plain path"),
        ("postgres", '"seed": 1', "expected a path"),
        ("postgres", '"sead": "x"', "did you mean 'seed'"),
        ("postgres", '"databases": {"a;b": {}}', "no plain name"),
        ("postgres", '"databases": []', "expected names"),
        ("postgres", '"user": "a\'b"', "no plain name"),
        ("postgres", '"engine": "redis"', "another name"),
        ("redis", '"databases": ["a"]', "no setting 'databases'"),
        ("redis", '"port": 70000', "from 1024 to 65535"),
        ("redis", '"password": "a\\nb"', "one line"),
        ("redis", '"hosts": "a b"', "no host name"),
        ("sqlite", '"path": "/etc/x"', "no plain path"),
        ("duckdb", '"env": "no"', "true or false"),
        ("main", '"engine": "postgre"', "did you mean 'postgres'"),
    ]:
        text = '{"customizations": {"wks": {"services": {"%s": {\n%s}}}}}' % (name, member)
        repo.write(".devcontainer/devcontainer.json", text)
        error = here("recipe", "show", status=1).err
        assert words in error and "devcontainer.json:2:" in error


def test_servers_of_one_engine_get_ports_of_their_own(here, repo):
    services(repo, redis={}, queue={"engine": "redis"}, old={"engine": "redis", "port": 6379})
    shown = here("recipe", "show").out
    assert all(f"{n} (redis on port {p})" in shown for n, p in [("redis", 6380), ("queue", 6381), ("old", 6379)])
    services(repo, redis={"port": 7000}, postgres={"port": 7000})
    assert "both have the port 7000" in here("recipe", "show").out


def test_compose_databases_need_no_docker(here, repo):
    compose(repo, APP + DATABASES, services={"postgres": {"databases": ["shop", "shop_test"]}})
    recipe = here("recipe", "show", "--json").json()
    assert not recipe["docker"] and not recipe["compose"]
    assert recipe["databases"] == {
        "db": {
            **dict(engine="postgres", user="shop", password="pa$word", databases=["shop"], port=5432, version=9),
            **dict(seed=["init/1-tables.sql", "init/2-rows.sql"], hosts=["db", "pg.internal"]),
        },
        "cache": dict(engine="redis", port=6379, password="two words", hosts=["cache"]),
    }
    assert recipe["requests"] == ["pull the image: example.test/app", "let its image build fetch from any public host"]
    shown = here("recipe", "show").out
    assert "db (postgres on port 5432; shop from init/1-tables.sql, init/2-rows.sql; shop_test)" in shown


def test_containers_find_the_native_databases(here, repo):
    others = """
  worker: {image: example.test/worker, depends_on: [db], links: ["cache:kv"]}
  sidecar: {image: example.test/worker, network_mode: "service:db"}
"""
    compose(repo, APP + DATABASES + others)
    recipe = here("recipe", "show", "--json").json()
    left = recipe["compose"]["model"]["services"]
    assert recipe["docker"] and set(left) == {"worker", "sidecar"}
    assert set(left["worker"]["extra_hosts"]) == {"db", "pg.internal", "cache", "kv"}
    assert left["sidecar"]["network_mode"] == "host"
    assert not any("depends_on" in service for service in left.values())


def test_what_a_native_server_would_not_honour_stays_in_docker(here, repo):
    repo.write("shell/init.sh")
    for service, why in [
        ("image: pgvector/pgvector:pg16", None),
        ("image: postgis/postgis", None),
        ("image: example.test/postgres", None),
        ("image: postgres, build: .", None),
        ("image: postgres, command: postgres -c wal_level=logical", "command"),
        ("image: postgres, environment: [POSTGRES_INITDB_ARGS=-k]", "POSTGRES_INITDB_ARGS"),
        ("image: postgres, volumes: [../shell:/docker-entrypoint-initdb.d]", "scripts"),
        ("image: redis, command: [redis-server, /etc/redis.conf]", "command"),
    ]:
        compose(repo, APP + "  db: {%s}" % service)
        recipe = here("recipe", "show", "--json").json()
        assert recipe["docker"] and not recipe["databases"], service
        assert not why or f"because of its {why}" in "".join(recipe["warnings"])


def test_a_service_on_a_foreign_image_asks_for_a_connected_build(here, repo):
    for named, asks in [({"docker": {}}, False), ({"redis": {}}, True)]:
        recipe = {"image": "example.test/app", "customizations": {"wks": {"services": named}}}
        repo.write(".devcontainer/devcontainer.json", json.dumps(recipe))
        assert ("fetch from any public host" in here("recipe", "show").out) == asks
    repo.write(".devcontainer/devcontainer.json", '{"image": "example.test/app"}')
    here("db", "import", repo.write("a.sql", "select 1;"))
    assert "fetch from any public host" in here("recipe", "show").out


@pytest.mark.slow_when_emulated
def test_each_service_has_variables_and_names_of_its_own(wks, repo):
    second = {"engine": "redis", "hosts": ["jobs.internal"]}
    services(repo, redis={}, **{"job-queue": second, "quiet": {"engine": "redis", "env": False}})
    script = """redis-cli -u "$JOB_QUEUE_REDIS_URL" set k second
        redis-cli -h jobs.internal -p 6380 get k; redis-cli -u "$REDIS_URL" exists k; env | grep -c REDIS_URL"""
    assert wks.sh(script).out.split() == ["OK", "second", "0", "2"]


def stamping(repo, settings={}, **options) -> None:
    """A service whose migration leaves a mark by which its template is known."""
    services(repo, settings, sqlite={"migrate": "cat /proc/sys/kernel/random/uuid >~/mark", **options})


def mark(wks, **options) -> str:
    return wks.sh("cat ~/mark", **options).out


@pytest.mark.tiers("ns")
@pytest.mark.parametrize("pool", ["1", pytest.param("0", marks=pytest.mark.slow)])
def test_seeds_and_inputs_make_a_new_template_and_other_edits_do_not(wks, repo, pool):
    wks.env["WKS_POOL"] = pool
    stamping(repo, seed="./seed.sql", inputs=["db/migrate/", "apps/*/migrations"])
    repo.commit({"seed.sql": "create table a (x);", "db/migrate/1.sql": ""})
    marks = [mark(wks)]
    for name, text, is_new in [
        ("db/notes.md", "unrelated", False),
        ("seed.sql", "create table b (x);", True),
        ("db/migrate/2.sql", "", True),
        ("apps/shop/migrations/1.py", "", True),
    ]:
        if pool == "1":
            wks("pool", "warm")
        repo.write(name, text)
        marks.append(mark(wks))
        assert (marks[-1] not in marks[:-1]) == is_new, name


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_ignored_linked_and_huge_inputs_count(wks, repo):
    wks.env["WKS_POOL"] = "1"
    stamping(repo, {"include": ["private.sql"]}, seed=["private.sql", "link.sql"], inputs="huge")
    repo.commit({".gitignore": "private.sql\n", "real.sql": "create table a (x);"})
    repo.write("private.sql", "create table b (x);")
    (repo / "link.sql").symlink_to("real.sql")
    wks("trust", "--yes")
    marks = [mark(wks)]
    assert mark(wks) == marks[0]
    for change in [
        lambda: repo.write("private.sql", "create table c (x);"),
        lambda: repo.write("real.sql", "create table d (x);"),
        lambda: os.truncate(repo.write("huge"), 257 << 20),
    ]:
        wks("pool", "warm")
        change()
        marks.append(mark(wks))
    assert len(set(marks)) == len(marks) and mark(wks) == marks[-1]


def first_run(wks, script: str):
    wks("trust", "--yes")
    return wks.sh(script, env=network_env(), timeout=IMAGE_TIMEOUT)


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_a_compose_recipes_databases_run_without_a_vm(wks, repo, registry):
    compose(repo, APP.replace("example.test/app", registry.debian) + DATABASES)
    script = """psql -At 'postgres://shop:pa$word@pg.internal/shop' -c 'select x from t'
        psql -At -h db -c 'select current_user'; REDISCLI_AUTH='two words' redis-cli -h cache ping"""
    result = first_run(wks, script)
    assert result.out.split() == ["seeded", "shop", "PONG"]
    assert "the Compose service db asks for postgres 9, and gets" in result.err


@pytest.mark.slow
@pytest.mark.tiers("emulated", "kvm")
def test_a_container_reaches_the_native_databases(wks, repo, registry):
    worker = "  worker: {image: %s, command: sleep 1d, depends_on: [cache]}" % registry.busybox
    compose(repo, APP.replace("example.test/app", registry.debian) + DATABASES + worker)
    script = """worker=$(docker ps -q)
        docker exec $worker sh -c '(echo ping; echo quit) | nc cache 6379; nc pg.internal 5432 -e true && echo open'"""
    assert {"-NOAUTH", "open"} <= set(first_run(wks, script).out.split())
