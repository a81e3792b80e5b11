"""Execution traces on the ns tier: processes and files, with no privilege."""

import os
import re

import pytest
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.tiers("ns")

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def events(wks, *run: str) -> list[dict]:
    found = wks("trace", "--json", *run).json_lines()
    assert [e for e in found if e.get("event") == "dropped"] == []
    return found


def execs(trace) -> list[dict]:
    return [e for e in trace if e["kind"] == "process" and e["event"] == "exec"]


def changes(trace) -> list[tuple]:
    """Each as the program, what it did, and the paths under the workspace."""
    programs, found = {}, []
    for e in trace:
        if e["kind"] == "process" and e["event"] == "exec":
            programs[e["pid"]] = e["argv"][0]
        elif e["kind"] == "file":
            paths = (re.sub(r"^/workspaces/[^/]+/", "", e[key]) for key in ("path", "to") if key in e)
            found.append((programs.get(e.get("pid")), e["event"], *paths))
    return found


def test_execs_have_arguments_parents_and_statuses(wks):
    wks.sh("""(/bin/echo 'a b' '' é; :); sh -c 'kill -9 $$' || sh -c 'exit 7' || exit 3""", status=3)
    trace = events(wks)
    top, *children = execs(trace)
    assert (top["argv"][0], top["ppid"]) == ("sh", 0)
    assert [e["argv"][1:] for e in children] == [["a b", "", "é"], ["-c", "kill -9 $$"], ["-c", "exit 7"]]
    assert {e["ppid"] for e in children} == {top["pid"]}
    statuses = {e["pid"]: e.get("status") for e in trace if e.get("event") == "exit"}
    assert statuses[top["pid"]] == 3
    for child, status in zip(children, (0, 137, 7)):
        assert statuses[child["pid"]] == status or (statuses[child["pid"]] is None and KERNEL < (6, 15))


def test_files_are_put_down_to_the_process_that_changed_them(wks, repo):
    repo.write("old/kept", "x\n")
    wks.sh(
        "echo 1 >a; echo 2 >>a; cp a b; mv b old/c; ln -s a link; cd old; tee ../link </dev/null; rm c; cd ..;"
        "mv old new; sudo touch /etc/made"
    )
    assert changes(events(wks)) == [
        ("sh", "write", "a"),
        ("cp", "write", "b"),
        ("mv", "rename", "b", "old/c"),
        ("ln", "write", "link"),
        ("tee", "write", "a"),
        ("rm", "delete", "old/c"),
        ("mv", "rename", "old", "new"),
        ("touch", "write", "/etc/made"),
    ]


def test_what_fails_or_changes_nothing_does_not_show(wks, repo):
    repo.write("plain", "true\n")
    repo.write("orphan", "#!/no/such\n")
    script = """chmod +x orphan; cat README.md >/dev/null; echo >/dev/stdout
        true >/etc/passwd; true >no/folder; true >/usr/new; (set -C; true >README.md)
        rm -f no-such /etc/passwd; mv /etc/passwd /etc/other; ./plain; ./orphan; env no-such; env true"""
    wks("run", "--", "sh", "-c", script)
    trace = events(wks)
    assert [e["argv"][0] for e in execs(trace)] == ["sh", "chmod", "cat", "rm", "mv", "env", "env", "true"]
    assert changes(trace) == []


def test_a_file_opened_both_ways_shows_only_if_it_changes(wks, repo):
    repo.write("other", "x\n")
    wks.sh("perl -e 'utime 1, 1, @ARGV' README.md other; cat <>README.md; echo y 1<>other")
    assert changes(events(wks)) == [("sh", "write", "other")]


def test_long_arguments_are_cut_and_marked(wks):
    wks.sh("/bin/true $(seq 20000)")
    last = execs(events(wks))[-1]
    assert last["cut"] and last["argv"][:3] == ["/bin/true", "1", "2"]


def test_nothing_is_lost_among_many_processes_at_once(wks):
    wks.sh("seq 100 | xargs -P8 -n1 touch")
    trace = events(wks)
    touched = {e["pid"]: e["argv"][1] for e in execs(trace) if e["argv"][0] == "touch"}
    assert len(touched) == 100
    assert {e["pid"]: os.path.basename(e["path"]) for e in trace if e["kind"] == "file"} == touched
    assert touched.keys() <= {e["pid"] for e in trace if e.get("event") == "exit"}


def test_it_can_be_turned_off(wks):
    wks.sh("touch a", env={"WKS_TRACE": "0"})
    assert [e for e in events(wks) if e["kind"] in ("process", "file")] == []


def test_a_kept_run_is_traced_across_checkpoints_and_a_pause(wks):
    wks.sh("touch first", "--keep", "--name", "kept")
    wks("checkpoint", "kept", "mark")
    wks("exec", "kept", "--", "touch", "second")
    wks("rollback", "kept", "mark")
    wks("exec", "kept", "--", "touch", "third")
    wks("pause", "kept")
    wks("resume", "kept")
    wks("exec", "kept", "--", "touch", "fourth")
    wks("stop", "kept")
    trace = events(wks, "kept")
    steps = [os.path.basename(e.get("path", e["event"])) for e in trace if e["kind"] in ("file", "checkpoint")]
    assert steps == ["first", "checkpoint", "second", "rollback", "third", "pause", "resume", "fourth"]


def test_a_signal_fails_no_call_that_it_would_not_have(wks):
    wks.sh("for i in $(seq 60); do sh -c ': & exec /bin/true'; done")
    script = """use Time::HiRes 'ualarm'; $SIG{ALRM} = sub {}; ualarm 3000, 3000;
        for (1 .. 500) { sysopen F, "a", 65 or die $!; rename "a", "b" or die $!; unlink "b" or die $! }
        sysopen F, "fifo", 1 or print $!; ualarm 0"""
    assert wks("run", "--", "sh", "-c", 'mkfifo fifo; perl -e "$0"', script).out == "Interrupted system call"


def test_a_process_with_such_a_handler_can_be_debugged_and_stopped(wks):
    script = """use POSIX; $SIG{CHLD} = sub {}; sub child { my $pid = fork; return $pid if $pid; $_[0]->(); _exit 0 }
        sub reap { 1 while waitpid($_[0], WUNTRACED) < 0 && $!{EINTR}; ${^CHILD_ERROR_NATIVE} }
        print reap(child sub { _exit(syscall(101, 0, 0, 0, 0) ? 1 : 0) }), " ";
        $pid = child sub { sleep while 1 }; print syscall(101, 0x4206, $pid + 0, 0, 0), " "; kill 9, $pid;
        $pid = child sub { kill "STOP", $$; _exit 5 }; print WSTOPSIG(reap $pid), " ";
        kill "CONT", $pid; print WEXITSTATUS(reap $pid)"""
    assert wks("run", "--", "perl", "-e", script).out == "0 0 19 5"


def test_the_leak_sanitizer_can_still_trace_its_process(wks, repo):
    repo.write("leak.c", "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(7); }\n")
    assert "detected memory leaks" in wks.sh("gcc -w -fno-builtin -fsanitize=leak leak.c; ./a.out", status=23).err


@pytest.mark.slow
def test_debuggers_work(wks):
    wks.configure(packages=["gdb", "strace"])
    script = "strace -f -e openat touch a; gdb -batch -ex run --args touch b"
    result = wks.sh(script, env=network_env(), timeout=IMAGE_TIMEOUT)
    assert '"a", O_WRONLY' in result.err and "exited normally" in result.out
    assert {("touch", "write", "a"), ("/usr/bin/touch", "write", "b")} <= set(changes(events(wks)))
