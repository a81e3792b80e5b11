"""Redis as a service: seeds, branches and diffs, with the image's real server."""

import base64
import random

import pytest
from support.data import services

pytestmark = pytest.mark.slow_when_emulated

FAR = 4102444800000  # 2100-01-01
SEED = f"""\ufeff# every type, in two databases\r
SET plain one\r
SET same 12
SET dated soon PXAT {FAR}
SET fleeting x PX 1

RPUSH list a b c d
SADD set 1 2 3
HSET hash name ann age 30
ZADD zset 1 a 2.5 b
PFADD visitors a b c
XADD stream 1-1 f v
XADD stream 2-1 f w
XGROUP CREATE stream workers 0
SET "bin\\x00\\xff" "\\xfe\\r\\n"
SELECT 7
SET plain seven PXAT {FAR}
"""
CLI = 'redis-cli --no-auth-warning -u "$REDIS_URL"'


@pytest.fixture
def redis(wks, repo):
    """redis(commands) is a run that gives them to the client. All these share one template."""
    services(repo, redis={"seed": "seed.redis", "password": "made up@/\"'", "port": 6400})
    repo.commit({"seed.redis": SEED})
    return lambda commands, then="": wks.sh(f"{CLI}; {then}", input=commands)


def report(wks, *run):
    found = wks("db", "diff", "--json", *run, status=None).json()["services"]
    return found[0] if found else None


def changes(service):
    """{(database, key): (old, new)}"""

    def plain(cell):
        return base64.b64decode(cell["base64"]) if isinstance(cell, dict) and "base64" in cell else cell

    found = {}
    for database in service["databases"]:
        for row in database["tables"][0]["rows"]:
            old, new = ({k: plain(v) for k, v in (row.get(side) or {}).items()} for side in ("old", "new"))
            key = (old | new | (row.get("key") or {}))["key"]
            found[database["name"], plain(key)] = tuple(
                {k: v for k, v in side.items() if k != "key"} for side in (old, new)
            )
    return found


def test_a_run_gets_the_seed_and_nothing_of_other_runs(wks, redis):
    assert redis("FLUSHALL\nSAVE\nCONFIG RESETSTAT\n").out == "OK\n" * 3
    assert report(wks)["deleted"] == 11
    read = redis("GET plain\nEXISTS fleeting\nSELECT 7\nGET plain\nPEXPIRETIME plain\nINFO\n").out
    assert read.startswith(f"one\n0\nOK\nseven\n{FAR}\n")
    assert report(wks) is None
    # What the quick answer rests on.
    for sign in ("untouched.conf", "repl_backlog_active:1", "repl_backlog_histlen:0\r", "connected_slaves:0"):
        assert sign in read
    assert "PONG" not in wks.sh("redis-cli -p 6400 ping").out


def test_the_diff_shows_each_type(wks, redis):
    redis(
        f"""SET plain two
        PERSIST dated
        LSET list 2 x
        SADD set "new one"
        SREM set 1
        HSET hash age 31
        ZINCRBY zset 1 b
        XREADGROUP GROUP workers w1 COUNT 1 STREAMS stream >
        DEL "bin\\x00\\xff"
        PEXPIREAT same {FAR + 5097600001}
        SELECT 15
        HSET fresh a ""
        """
    )

    def value(old, new):
        return {"value": old}, {"value": new}

    assert changes(report(wks)) == {
        ("0", "plain"): value("one", "two"),
        ("0", "dated"): ({"expires": "2100-01-01T00:00:00.000Z"}, {"expires": None}),
        ("0", "same"): ({"expires": None}, {"expires": "2100-03-01T00:00:00.001Z"}),
        ("0", "list"): value("(2 same), c, (1 same)", "(2 same), x, (1 same)"),
        ("0", "set"): value("1", '"new one"'),
        ("0", "hash"): value("age=30", "age=31"),
        ("0", "zset"): value("b=2.5", "b=3.5"),
        ("0", "stream"): value(
            "group workers=0-0",
            "group workers=1-1, group workers consumer w1, group workers pending 1-1=w1 x1",
        ),
        ("0", b"bin\0\xff"): ({"type": "string", "expires": None, "value": b"\xfe\r\n"}, {}),
        ("15", "fresh"): ({}, {"type": "hash", "expires": None, "value": 'a=""'}),
    }
    assert "age=31" in wks("db", "diff").out


def test_only_the_net_change_counts(wks, redis):
    long = "x" * 100
    done = redis(
        f"""SET plain one
        SET same 1
        APPEND same 2
        SADD set {long}
        SREM set {long}
        HDEL hash name
        HSET hash name ann big {long}
        HDEL hash big
        ZADD zset 3 {long}
        ZREM zset {long}
        PFCOUNT visitors
        SET brief x PX 1
        SWAPDB 0 7
        SWAPDB 7 0
        OBJECT ENCODING hash
        """
    )
    assert done.out.endswith("hashtable\n")
    assert report(wks) is None


def test_counts_are_exact_past_the_cap(wks, redis):
    redis("""EVAL "for i = 1, 5000 do redis.call('SET', 'k' .. i, i) end" 0\nDEL zset\nSET same 0\n""")
    found = report(wks)
    assert (found["inserted"], found["updated"], found["deleted"], found["capped"]) == (5000, 1, 1, True)
    assert wks("db", "diff", "--sql").out.count("\nSET ") == 5001


def test_a_ruined_server_still_gets_an_answer(wks, redis):
    redis("SET plain two\nCONFIG SET requirepass other\n")
    assert report(wks)["updated"] == 1
    redis("SET plain two\nSHUTDOWN\n")
    found = report(wks)
    assert found["updated"] == 1
    assert "not running" in found["problems"][0]


@pytest.mark.slow
def test_a_stopped_server_is_named_as_the_cause(wks, redis):
    redis("SET plain two\nCLIENT PAUSE 600000 ALL\n")
    assert "paused" in report(wks)["problems"][0]


KEYS = ["plain", "dated", "list", "set", "hash", "zset", "stream", '"bin\\x00\\xff"', '""', '"a b"', "other"]
WORDS = ["a", "b", "1", "2", "name", '""', '"\\x00\\xff\\n"', '"it\'s \\"\\\\"', '"\\xc3\\xa9"', "y" * 80]
COMMANDS = """SET K W|APPEND K W|INCR K|DEL K|RENAME K K|COPY K K REPLACE|MOVE K D|SELECT D
PERSIST K|PEXPIREAT K T|ZREM K W|SETBIT K 77 1
RPUSH K W W|LPOP K|LINSERT K BEFORE W W|SADD K W W|SREM K W|HSET K W W|HDEL K W|ZADD K S W
RPUSH list W|SADD set W|SREM set W|HSET hash W W|HDEL hash W|ZADD zset S W|ZREM zset W|XADD stream * W W
XADD K * W W|XTRIM K MAXLEN 1|XGROUP CREATE K W 0|XREADGROUP GROUP workers W COUNT 1 STREAMS stream >
XACK stream workers 1-1|XDEL stream 2-1""".replace("\n", "|").split("|")
DUMP = """
local out = {}
for db = 0, 15 do
  redis.call('SELECT', db)
  local keys = redis.call('KEYS', '*')
  table.sort(keys)
  for _, key in ipairs(keys) do
    local kind = redis.call('TYPE', key).ok
    local value = redis.call(unpack(({
      string = {'GET', key}, list = {'LRANGE', key, 0, -1}, set = {'SMEMBERS', key}, hash = {'HKEYS', key},
      zset = {'ZRANGE', key, 0, -1, 'WITHSCORES'},
      stream = {'XINFO', 'STREAM', key, 'FULL', 'COUNT', 0}})[kind]))
    if kind == 'set' or kind == 'hash' then table.sort(value) end
    if kind == 'hash' then value = {value, redis.call('HMGET', key, unpack(value))} end
    out[#out + 1] = {db, key, kind, redis.call('PEXPIRETIME', key), value}
  end
end
return out
"""


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 13))])
def test_the_script_turns_the_reference_into_the_branch(wks, repo, redis, seed):
    pick = random.Random(seed).choice
    scores = ["0.1", "-inf", "1e300", "3", "0.30000000000000004"]
    pools = {"K": KEYS, "W": WORDS, "D": "0007", "T": [str(FAR), str(FAR + 1)], "S": scores}
    lines = (pick(COMMANDS).split() for _ in range(pick([40, 150, 400])))
    workload = "".join(" ".join(pick(pools.get(word, [word])) for word in line) + "\n" for line in lines)
    repo.write("dump.lua", DUMP)

    def dump_after(commands):
        return redis(commands, f"echo ===; {CLI} --no-raw --eval dump.lua").out.split("===\n")

    _, branch = dump_after(workload)
    script = wks("db", "diff", "--sql").out
    answers, replayed = dump_after(script)
    assert "SELECT" in script and "ERR" not in answers + branch
    assert replayed == branch


@pytest.mark.parametrize(
    ("seed", "words"),
    [
        ("SET a 1\nLPUSH a 2\n", "WRONGTYPE"),
        pytest.param("REDIS0009\x05broken", "RDB", marks=pytest.mark.slow),
        pytest.param('SET a "open\n', "Invalid argument", marks=pytest.mark.slow),
        pytest.param("*1\r\n$4\r\nNOPE\r\n", "unknown command", marks=pytest.mark.slow),
        pytest.param(None, "`include`", marks=pytest.mark.slow),
    ],
)
def test_a_failed_seed_says_why(wks, repo, seed, words):
    services(repo, redis={"seed": "bad.seed"})
    repo.write("bad.seed", seed or "SET a 1\n")
    repo.write(".gitignore", "" if seed else "bad.seed\n")
    failed = wks("run", "--", "true", status=None)
    assert failed.returncode and words in failed.err and "bad.seed" in failed.err, failed


@pytest.mark.slow
def test_an_rdb_file_is_a_seed_or_an_import(wks, repo, redis, tmp_path):
    saved = wks.sh(f"{CLI} set more 1 >&2; {CLI} --rdb /tmp/copy.rdb >&2; cat /tmp/copy.rdb").stdout
    (repo / "copy.rdb").write_bytes(saved)
    repo.write("more.redis", "APPEND plain !\n")
    services(repo, redis={"seed": ["copy.rdb", "more.redis"], "user": "app", "password": "made-up"})
    read = "GET plain\nSELECT 7\nPEXPIRETIME plain\nINFO replication\n"
    answers = redis(read).out
    assert answers.startswith(f"one!\nOK\n{FAR}\n") and "repl_backlog_histlen:0\r" in answers
    (tmp_path / "real.rdb").write_bytes(saved)
    services(repo, redis={})
    wks("db", "import", tmp_path / "real.rdb")
    assert redis(read).out.startswith(f"one\nOK\n{FAR}\n")


@pytest.mark.slow
def test_a_kept_run_has_a_live_diff_a_shell_and_checkpoints(wks, redis):
    def shell(commands):
        return wks("db", "shell", "kept", input=commands).out

    wks.sh(f"{CLI} set plain two", "--keep", "--name", "kept")
    wks("checkpoint", "kept", "early")
    assert shell("DEL zset\nGET plain\n") == "1\ntwo\n"
    assert set(changes(report(wks, "kept"))) == {("0", "plain"), ("0", "zset")}
    wks("rollback", "kept", "early")
    assert shell("EXISTS zset\nGET plain\n") == "1\ntwo\n"
    assert set(changes(report(wks, "kept"))) == {("0", "plain")}
    wks("rm", "--force", "kept")
