"""The tree of a run, wks why, and the exports: on events that pass the real recorder, then on a real run."""

import json
import shlex
import sqlite3
import subprocess
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

from support.models import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, Shell, mock_models
from support.wks import prefix

TOP = "/src"


def request(turn, **more):
    return dict(kind="model", event="request", turn=turn, api="anthropic", host="m", path="/v1/messages", **more)


def reply(turn):
    tokens = dict(input_tokens=100, output_tokens=10, cached_tokens=40)
    return dict(kind="model", event="reply", turn=turn, status=200, stop="end_turn", duration=1.5, **tokens)


def say(turn, text):
    return dict(kind="model", event="text", turn=turn, text=text)


def call(turn, id, summary, name="Bash"):
    return dict(kind="tool", event="call", turn=turn, id=id, name=name, summary=summary, input={"arg": summary})


def result(id, error=False):
    return dict(kind="tool", event="result", id=id, output="private", error=error)


def start(pid, ppid, command):
    return dict(kind="process", event="exec", pid=pid, ppid=ppid, argv=shlex.split(command))


def end(pid, status=0):
    return dict(kind="process", event="exit", pid=pid, status=status, duration=0.25)


def file(pid, event, path, to=None):
    return dict(kind="file", event=event, pid=pid, path=f"{TOP}/{path}") | ({"to": f"{TOP}/{to}"} if to else {})


def net(host, **more):
    return dict(kind="net", direction="out", host=host, port=443, verdict="allow", **more)


def checkpoint(event, **more):
    return dict(kind="checkpoint", event=event, **more)


def record(cli, events, *run):
    lines = "".join(json.dumps(event) + "\n" for event in events)
    argv = [prefix() / "bin/trace_driver", *run]
    return subprocess.check_output(argv, input=lines, env=cli.env, cwd=cli.cwd, text=True).strip()


def assert_linked(cli, *sittings):
    """Each row is a name, the name of the parent that it should get, and an event. Each sitting resumes the run."""
    run = []
    for rows in sittings:
        run = [record(cli, [row[2] for row in rows], *run)]
    rows = [row for rows in sittings for row in rows]
    parents = [rows[e["parent"] - 1][0] if "parent" in e else None for e in cli("trace", "--json").json_lines()]
    assert list(zip((row[0] for row in rows), parents)) == [row[:2] for row in rows]


@pytest.fixture
def story(cli):
    events = [
        dict(kind="run", event="start", workspace=TOP, cols=100, rows=30),
        start(2, 0, "agent"),
        request(1, model="big", prompt="Fix the\nbuild"),
        say(1, "I will "),
        say(1, "do it.\nNow."),
        call(1, "a", "make gen"),
        reply(1),
        start(3, 2, "sh -c 'make gen'"),
        start(4, 3, "make gen"),
        file(4, "write", "tmp/out.c"),
        net("example.test", pid=4),
        end(4, 2),
        end(3, 2),
        request(2, model="big"),
        result("a", error=True),
        call(2, "b", "mv tmp gen"),
        reply(2),
        start(5, 2, "mv tmp gen"),
        file(5, "rename", "tmp", "gen"),
        result("b"),
        request(3, model="big", prompt="Now the notes"),
        call(3, "c", f"{TOP}/notes.md", name="Write"),
        file(2, "write", "notes.md.tmp"),
        file(2, "rename", "notes.md.tmp", "notes.md"),
        dict(kind="run", event="resize", cols=90, rows=20),
    ]
    return record(cli, events)


def lines(result):
    return [line[9:].replace("│", "|") for line in result.out.splitlines()]


def test_calls_at_once_are_told_apart_by_their_commands(cli):
    rows = [
        ("agent", None, start(2, 0, "agent")),
        ("turn", None, request(1)),
        ("ls", "turn", call(1, "a", "ls")),
        ("echo", "turn", call(1, "b", "echo 'it is' > ls.txt")),
        ("its own request", "turn", net("m", path="/v1/messages?beta=true")),
        ("quoted", "echo", start(3, 2, r'''bash -c "source tools; eval 'echo '\''it is'\'' > ls.txt'"''')),
        ("short", "ls", start(4, 2, "bash -c 'source tools; eval ls'")),
        ("neither", "agent", start(5, 2, "git status")),
        ("child", "short", start(6, 4, "ls")),
        ("same pid", "child", start(6, 4, "busybox ls")),
        ("exit", "same pid", end(6)),
        ("request after exit", "same pid", net("a.test", pid=6)),
        ("result", "echo", result("b")),
        ("no process", "ls", file(None, "write", "x")),
        ("next", None, request(2)),
        ("db", "turn", dict(kind="db", event="diff", turn=2)),
        ("saved", "next", checkpoint("turn", turn=2)),
    ]
    assert_linked(cli, rows)


def test_late_events_and_what_earlier_calls_left_running(cli):
    rows = [
        ("agent", None, start(2, 0, "agent")),
        ("turn", None, request(1)),
        ("serve", "turn", call(1, "a", "server &")),
        ("result", "serve", result("a")),
        ("second", None, request(2)),
        ("reply", "second", reply(2)),
        ("late", "serve", start(3, 2, "sh -c 'server &'")),
        ("test", "second", call(2, "b", "run tests")),
        ("worker", "late", start(4, 3, "worker")),
        ("in a lasting shell", "test", start(5, 3, "/bin/run tests")),
        ("db", "serve", dict(kind="db", event="diff", turn=2)),
    ]
    assert_linked(cli, rows)


def test_links_outlast_a_pause_and_a_rollback(cli):
    before = [
        ("agent", None, start(2, 0, "agent")),
        ("turn", None, request(1)),
        ("call", "turn", call(1, "a", "make")),
        ("mark", None, checkpoint("checkpoint", name="good")),
    ]
    after = [
        ("resume", None, checkpoint("resume")),
        ("make", "call", start(3, 2, "make")),
        ("result", "call", result("a")),
        ("second", None, request(2)),
        ("undone", "second", call(2, "b", "rm")),
        ("rollback", None, checkpoint("rollback", name="good")),
        ("again", "call", start(3, 2, "cc")),
    ]
    assert_linked(cli, before, after)


def test_a_lasting_process_is_remembered_among_many(cli):
    brief = [event for n in range(1, 50) for event in (start(2 + (n << 16), 2, "cc"), end(2 + (n << 16)))]
    calls = [event for n in range(300) for event in (call(1, str(n), "x"), result(str(n)))]
    record(cli, [start(2, 0, "agent"), call(1, "first", "task"), *brief, *calls, result("first"), end(2)])
    assert [event["parent"] for event in cli("trace", "--json", "--last", "2").json_lines()] == [2, 1]


def test_the_tree(cli, story):
    assert lines(cli("trace"))[1:14] == [
        "process  (guest) agent  [pid 2]",
        "model    turn 1, big: Fix the build",
        "says     | I will do it.",
        "says     | Now.",
        "tool     | Bash: make gen",
        "process  | | (guest) sh -c 'make gen'  [pid 3]",
        "process  | | | make gen  [pid 4]",
        "file     | | | | write /src/tmp/out.c",
        "net      | | | | allow example.test:443  0 B out, 0 B in, 0ms",
        "process  | | | | exit 2 after 250ms",
        "process  | | | exit 2 after 250ms",
        "tool     | | failed: private",
        "model    | reply (end_turn): 100 tokens in (40 cached), 10 out, 1.5s",
    ]


def test_filters(cli, story):
    def seqs(*flags):
        return [event["seq"] for event in cli("trace", "--json", *flags).json_lines()]

    assert seqs("--grep", "MAKE GEN") == [6, 8, 9]
    assert seqs("--grep", "make gen", "--last", "2") == seqs("--grep=make gen", "--kind=process") == [8, 9]
    assert [line.split()[0] for line in lines(cli("trace", "--grep", "out.c"))] == [
        *("model", "tool", "process", "process", "file")
    ]
    assert lines(cli("trace", "--grep", "out.c", "--kind", "file")) == ["file     (guest) write /src/tmp/out.c"]
    with closing(sqlite3.connect(cli.home / "state/wks.db")) as db, db:
        db.execute("UPDATE run SET started = 2e18, ended = 2e18 + 25e9")
        db.execute("UPDATE event SET time = 2e18 + seq * 1e9")
    date = datetime.fromtimestamp(2e9 + 3, timezone(timedelta(hours=2))).isoformat()
    assert seqs("--since", "2s", "--until", "3") == seqs("--since", "2", "--until", date) == [2, 3]
    assert seqs("--since=-1s") == [24, 25]
    assert "--since needs a time" in cli("trace", "--since", "soon", status=2).err


def test_following_shows_where_each_event_belongs(cli):
    argv = [prefix() / "bin/trace_driver"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=cli.env, text=True) as driver:
        follower = cli.start("trace", driver.stdout.readline().strip(), "--follow")
        for event, expected in [
            (start(2, 0, "agent"), [b"agent"]),
            (request(1), [b"turn 1"]),
            (end(2), [b"agent", b" exit 0"]),
        ]:
            print(json.dumps(event), file=driver.stdin, flush=True)
            for words in expected:
                assert words in follower.stdout.readline()
    assert follower.communicate(timeout=30) == (b"", b"") and follower.returncode == 0


def test_why_follows_renames_and_folders(cli, story):
    def causes(path, **options):
        changes = cli("why", story, path, "--json", **options).json()["changes"]
        return [(c["file"]["event"], c["process"]["pid"], c["call"]["id"], c["prompt"]) for c in changes]

    expected = [("rename", 5, "b", "Fix the\nbuild"), ("write", 4, "a", "Fix the\nbuild")]
    (cli.cwd / "gen").mkdir()
    for path in ("gen/out.c", "./x/../gen/", f"{TOP}/gen/out.c", str(cli.cwd.resolve() / "gen/out.c"), "tmp/out.c"):
        assert causes(path) == expected
    assert causes("out.c", cwd=cli.cwd / "gen") == causes("gen/out.c", cwd="/") == expected
    assert causes("notes.md") == [("rename", 2, "c", "Now the notes"), ("write", 2, "c", "Now the notes")]
    assert cli("why", "gen/out.c").out.splitlines()[1:4] == [
        "  process  mv tmp gen  [pid 5]",
        "  tool     Bash: mv tmp gen  [turn 2]",
        "  prompt   Fix the build",
    ]
    assert "no change to /src/ge;" in cli("why", "ge", status=1).err


def test_why_says_when_only_the_time_ties_a_change_to_a_call(cli):
    opening = [dict(kind="run", event="start", workspace=TOP), start(2, 0, "agent"), request(1, prompt="Go")]
    changes = [file(2, "write", "during"), file(2, "write", "before") | {"age": 10**6}, result("a")]
    record(cli, [*opening, call(1, "a", "format"), *changes, file(2, "write", "after")])
    assert "Bash: format  [turn 1]  (the only call open at the time)\n  prompt   Go" in cli("why", "during").out
    for path in ("before", "after"):
        (change,) = cli("why", path, "--json").json()["changes"]
        assert (change["process"]["pid"], change["call"], change["prompt"]) == (2, None, None)


def test_why_keeps_apart_files_that_shared_a_temporary_name(cli):
    saves = [(file(pid, "write", "t"), file(pid, "rename", "t", name)) for pid, name in ((2, "a"), (3, "b"))]
    record(cli, [dict(kind="run", event="start", workspace=TOP), *saves[0], *saves[1]])
    assert [change["file"]["pid"] for change in cli("why", "b", "--json").json()["changes"]] == [3, 3]
    assert "process  not known" in cli("why", "a").out


def test_no_text_of_an_agent_is_obeyed(cli):
    bad = "\x1b]0;title\x07\x9b2J\u202e\r"
    events = [request(1, prompt=bad, model=bad), say(1, bad), call(1, bad, bad, bad), start(2, 0, shlex.quote(bad))]
    record(cli, [*events, file(2, "write", bad)])
    for words in (["trace"], ["trace", "--format=otlp", "--content"], ["why", TOP], ["why", TOP, "--json"]):
        text = cli(*words).out
        assert "title" in text and text.replace("\n", "").isprintable()


def test_otlp(cli, story):
    def spans(*flags):
        (export,) = cli("trace", "--format", "otlp", *flags).json_lines()
        return {span["spanId"]: span for span in export["resourceSpans"][0]["scopeSpans"][0]["spans"]}

    def attributes(span):
        return {pair["key"]: pair["value"] for pair in span["attributes"]}

    found = spans()
    assert len({span["traceId"] for span in found.values()}) == 1
    for id, span in found.items():
        assert (len(id), len(span["traceId"])) == (16, 32)
        assert int(span["startTimeUnixNano"]) <= int(span["endTimeUnixNano"])
    chain = [next(span for span in found.values() if span["name"] == "file write")]
    while "parentSpanId" in chain[-1]:
        chain.append(found[chain[-1]["parentSpanId"]])
    assert [s["name"] for s in chain[1:]] == ["exec make", "exec sh", "execute_tool Bash", "chat big", "invoke_agent"]
    assert chain[3]["status"] == {"code": 2} and chain[4]["kind"] == 3
    assert attributes(chain[4])["gen_ai.usage.input_tokens"] == {"intValue": "100"}
    assert attributes(chain[4])["gen_ai.provider.name"] == {"stringValue": "anthropic"}
    for text in ("private", "Fix the", "I will do it"):
        assert text not in json.dumps(found) and text in json.dumps(spans("--content"))


def test_asciicast_has_sizes_and_turns(cli, story):
    header, *frames = cli("trace", "--format", "asciicast").json_lines()
    assert (header["version"], header["width"], header["height"]) == (2, 100, 30)
    assert [frame[1:] for frame in frames] == [["m", "turn 1"], ["m", "turn 2"], ["m", "turn 3"], ["r", "90x20"]]


def test_show_and_the_views(cli, story):
    other = record(cli, [request(1), reply(1)])
    shown = cli("show", story, "--json").json()
    assert (shown["turns"], shown["tokens"]) == (3, {"input": 200, "output": 20, "cached": 80})
    assert "200 in (80 cached), 20 out" in cli("show", story).out
    with closing(sqlite3.connect(cli.home / "state/wks.db")) as db:
        for sql, rows in {
            "SELECT run, turns, input_tokens FROM tokens ORDER BY turns": [(other, 1, 100), (story, 3, 200)],
            "SELECT id, error FROM tool_calls ORDER BY seq": [("a", 1), ("b", 0), ("c", None)],
            "SELECT pid, status FROM processes ORDER BY seq": [(2, None), (3, 2), (4, 2), (5, None)],
            "SELECT path FROM files WHERE new_path = '/src/gen'": [("/src/tmp",)],
            "SELECT host, p.argv FROM requests q JOIN processes p ON (p.run, p.seq) = (q.run, q.parent)": [
                ("example.test", '["make","gen"]')
            ],
        }.items():
            assert db.execute(sql).fetchall() == rows


def test_a_real_run_from_prompt_to_file(wks):
    command = "echo hi > made.txt"
    asked = [{"role": "user", "content": "Make a file"}]
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "call_1", "name": "Bash", "input": {}}]}
    told = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "ok"}]}
    with mock_models(Shell(command), "Done.") as models:
        first, second = (
            shlex.join(["curl", "-fsSo", "/dev/null", "--json", body, f"{models.url}/v1/messages"])
            for body in (json.dumps({"model": "m", "messages": m}) for m in (asked, [*asked, used, told]))
        )
        wks.sh(f"{first}; sh -c '{command}'; {second}; echo the end", *models.flags)
    (change,) = wks("why", "last", "made.txt", "--json").json()["changes"]
    assert change["process"]["argv"] == ["sh", "-c", command] and not change["by_time"]
    assert (change["call"]["summary"], change["prompt"]) == (command, "Make a file")
    tokens = {"input": 2 * INPUT_TOKENS, "output": 2 * OUTPUT_TOKENS, "cached": 2 * CACHED_TOKENS}
    assert wks("show", "--json").json()["tokens"] == tokens
    frames = wks("trace", "--format", "asciicast").json_lines()[1:]
    assert "".join(text for _, code, text in frames if code == "o") == "the end\r\n"
