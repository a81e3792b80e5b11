"""The dashboard's view of the trace, in tmux."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest
from support.dashboard import Dashboard
from support.models import Shell, mock_models
from support.wks import prefix

pytestmark = pytest.mark.tiers("ns")

ASK = {"role": "user", "content": "mend the login"}
CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "call_1", "name": "Bash", "input": {}}]}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "1 failing\nof 9"}]}
SPEECH = "The test fails " + "because the cookie is stale and " * 8 + "so I renew it."


def row(*parts):
    return re.compile(".*".join(parts))


def selected(text):
    return re.compile(f"│>.*{text}")


def search(board, text):
    board.type(f"/{text}\r")


@contextmanager
def recording(cli, *arguments):
    """Yields a function that adds an event to a live run."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([prefix() / "bin/trace_driver", *arguments], env=cli.env, text=True, **pipes) as driver:
        driver.stdout.readline()

        def record(kind, event, **members):
            print(json.dumps({"kind": kind, "event": event, **members}), file=driver.stdin, flush=True)

        yield record


def test_an_agent_is_watched_as_it_works(wks):
    command = "echo x >login.ts; exit 3"
    with mock_models(Shell(command), SPEECH) as models:

        def ask(*messages):
            body = json.dumps({"model": "mock", "stream": True, "messages": messages})
            return f"curl -fsS -o /dev/null -d '{body}' {models.url}/v1/messages"

        script = f"""{ask(ASK)}; sh -c '{command}' || true; read go; {ask(ASK, CALL, RESULT)}
            curl -s -o /dev/null http://telemetry.example.test/ || true; printf 'one\\ntw%s\\n' o"""
        run = wks.start("run", *models.flags, "--", "sh", "-ec", script, stdin=subprocess.PIPE)
        with Dashboard(wks, 160, 45) as board:
            board.wait_for(
                row(r"\d\d:\d\d:\d\d  prompt", "mend the login"),
                row(" model ", "turn 1", "100 tok in, 10 out"),
                row(" tool ", f"Bash {command}"),
                row("~exec ", "│ │ ", "sh -c 'echo x", r"exit 3 +\d"),
                row("~write ", "│ │ │ login.ts"),
            )
            models.may_finish.clear()
            run.stdin.write(b"\n")
            run.stdin.flush()
            screen = board.wait_for(row(" model ", "…", r"so I renew it\. *\n"), row("Bash", "→ 1 failing of 9", " ok "))
            assert "The test fails" not in screen
            models.may_finish.set()
            run.communicate()
            screen = board.wait_for(row(" model ", "The test fails", "tok"), selected("end: exit 0"))
            assert "exit 3 after" not in screen and "stdout" not in screen
            board.wait_for(re.compile(r"\[31m(\x1b\[49m)?DENY.*telemetry.example.test:80"), colours=True)

            board.keys("1", "o")
            board.wait_for(row("stdout", "one"), row("stdout", "two"))
            board.keys("o", "-")
            board.wait_for(row("model", r"▸ \(\d+\) turn 1"), lambda s: "stdout" not in s and "~write" not in s)
            search(board, "write /")
            board.wait_for(selected("write .*login.ts"))
            search(board, "Bash:")
            board.wait_for(selected("Bash"))
            board.keys("Enter")
            board.wait_for("tool call", row("  command", command), "tool result", re.compile("1 failing\n.*of 9"))
            board.keys("Escape")
            board.wait_for(selected("Bash"))
            search(board, SPEECH[100:170])  # it came in two pieces
            board.wait_for(selected("The test fails"))
            board.keys("Enter")
            page = board.wait_for("model reply", row("output_tokens", "10"))
            assert SPEECH in " ".join(line.partition("│")[2].strip() for line in page.splitlines())
            board.keys("Escape")
            board.wait_for(selected("The test fails"))
            board.keys("g", "Enter")
            board.wait_for("run start", row("startup", r"\d\.\d{3} s"))


def test_folds_and_the_cursor_hold_while_events_arrive(cli):
    with recording(cli) as record, Dashboard(cli) as board:
        record("process", "exec", pid=2, ppid=1, argv=["make"])
        record("file", "write", pid=2, path="/a\x1b]0;title\x07")
        record("process", "exec", pid=3, ppid=1, argv=["漢字" * 30, "tail"])
        record("process", "exit", pid=3, status=7, duration=3.1)
        board.wait_for(r"/a\x1b]0;title\x07", selected(r"漢字.*… +exit 7  3\.1s\n"))
        assert board.ask("pane_title") != "title"
        board.keys("1", "Enter")
        board.wait_for("reported by the guest", "tail", row("status", "7"))
        board.keys("Escape")
        board.wait_for("1 Trace")
        board.keys("g", "Space")
        board.wait_for(selected(r"▸ \(1\) make"))
        record("file", "write", pid=2, path="/b")
        assert "/b" not in board.wait_for(selected(r"▸ \(2\) make"))
        board.keys("+", "j", "j", "j")
        board.wait_for("/b", selected("漢字"))
        for n in range(40):
            record("file", "write", pid=2, path=f"/c{n}")
        record("run", "dropped", events=12, bytes=0)
        board.wait_for("/c39", selected("漢字"), "event 3 of 46")
        board.keys("G")
        board.wait_for(selected("LOST .* 12 events"), "following")


def test_all_of_a_run_that_outgrows_the_window_can_be_reached(cli):
    count = 40000
    with recording(cli, "-n", str(count), "1000000"):
        pass
    with Dashboard(cli, 160, 45) as board:
        board.wait_for(selected(f"part{count - 2}.o"))
        board.keys("1", "-")
        search(board, "part101.o")
        board.wait_for(selected("write .*part101.o"), row(r"▸ \(2\+\)", "part104.o"))
        board.keys("+")
        search(board, "part3000")
        board.wait_for(selected(r"part3000\.o"))
        board.keys("N")
        board.wait_for(selected(r"part30009\.o"))
        # Three rows stand for four events, and the window that a search opens is far smaller than this.
        board.tmux("send-keys", "-N", "3000", "k")
        board.wait_for(selected(r"part26009\.o"))
        search(board, "nowhere")
        board.wait_for("no match for 'nowhere'", selected(r"part26009\.o"))
        board.keys("g")
        board.wait_for(selected(r"part0\.o"), f"event 1 of {count}")
