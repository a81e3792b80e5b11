"""`wks run` behaves like the command itself: streams, statuses, signals and the terminal."""

import hashlib
import os
import random
import signal
import subprocess
import termios
import threading
import time

import pytest
from support import processes, read_line, wait_until

pytestmark = pytest.mark.slow_when_emulated

MB = 1 << 20
FLAT_MEMORY = 64 * MB
CTRL_C, CTRL_D, CTRL_Z = "\x03", "\x04", "\x1a"


def noise(size):
    return random.Random(size).randbytes(size)


def peak_memory_of_wks():
    ours = [p for p in processes() if p.argv and os.path.basename(p.argv[0]) == "wks" or p.is_supervisor]
    assert len(ours) >= 2
    return max(int(p.status()["VmHWM"].split()[0]) * 1024 for p in ours)


@pytest.fixture
def watchdog():
    """watchdog(process, seconds) kills the process if the test is still going by then."""
    timers = []

    def watch(process, seconds):
        def end_all():
            for victim in [*processes(process.pid), process]:
                os.kill(victim.pid, signal.SIGKILL)

        timers.append(threading.Timer(seconds, end_all))
        timers[-1].start()
        return process

    yield watch
    for timer in timers:
        timer.cancel()


# Streams


@pytest.mark.essential
def test_streams_are_separate_and_binary_safe(wks):
    data = bytes(range(256)) + b"\r\n\n\x04\x1b[0m" + noise(MB)
    result = wks.sh("cat >/tmp/in; cat /tmp/in; head -c 300 /tmp/in >&2", "-q", input=data)
    assert result.stdout == data
    assert result.stderr == data[:300]


def test_arguments_arrive_as_given(wks):
    words = [b"", b"two words", b"$HOME *", b"'\"\\", b"line\nbreak", b"\xff\xfe", b"--apply", b"x" * 100_000]
    assert wks("run", "printf", "%s\\0", *words).stdout == b"".join(word + b"\0" for word in words)


def test_stdin_of_every_kind_ends(wks, tmp_path):
    assert wks("run", "--", "wc", "-c").out == "0\n"
    assert wks("run", "--", "wc", "-c", input="").out == "0\n"
    assert wks("run", "--", "wc", "-c", preexec_fn=lambda: os.close(0)).out == "0\n"
    (tmp_path / "in").write_bytes(noise(MB))
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        wks("run", "--", "cat", stdin=source, stdout=sink)
    assert (tmp_path / "out").read_bytes() == noise(MB)


def test_a_command_that_ignores_stdin_ends(wks):
    with open("/dev/zero") as endless:
        assert wks("run", "--", "echo", "done", stdin=endless).out == "done\n"
    assert wks.start("run", "--", "true", stdin=subprocess.PIPE).wait(240) == 0


def test_the_streams_can_be_opened_by_name(wks):
    result = wks.sh("cat /dev/stdin >/dev/stdout; echo two >/dev/stderr", "-q", input="one\n")
    assert (result.out, result.err) == ("one\n", "two\n")


def test_lines_pass_as_they_are_written(wks):
    process = wks.start("run", "--", "cat", stdin=subprocess.PIPE, bufsize=0)
    for line in (b"one\n", b"two\n"):
        process.stdin.write(line)
        assert read_line(process.stdout) == line
    process.stdin.close()
    assert process.wait(60) == 0


def test_the_callers_pipe_stays_blocking(wks):
    reader, writer = os.pipe()
    process = wks.start("run", "--", "sh", "-c", "echo ready; cat", stdin=reader)
    read_line(process.stdout)
    assert os.get_blocking(reader)
    os.close(writer)
    assert process.wait(60) == 0
    os.close(reader)


def test_a_reader_that_stalls_holds_the_command_back_and_one_that_leaves_ends_it(wks):
    process = wks.start("run", "--", "yes")
    assert read_line(process.stdout) == b"y\n"
    time.sleep(3)
    assert process.poll() is None
    assert peak_memory_of_wks() < FLAT_MEMORY
    process.stdout.close()
    assert process.wait(60) == 128 + signal.SIGPIPE


@pytest.mark.parametrize("megabytes", [96, pytest.param(1024, marks=pytest.mark.slow)])
def test_bulk_data_passes_through_cat_with_flat_memory(wks, watchdog, megabytes):
    block = noise(MB)
    process = watchdog(wks.start("run", "--", "cat", stdin=subprocess.PIPE), 240 + megabytes)

    def feed():
        for number in range(megabytes):
            process.stdin.write(b"%8d" % number + block)
        process.stdin.flush()

    threading.Thread(target=feed, daemon=True).start()
    for number in range(megabytes):
        intact = process.stdout.read(8 + MB) == b"%8d" % number + block
        assert intact, f"block {number} differs"
    assert peak_memory_of_wks() < FLAT_MEMORY
    process.stdin.close()
    assert process.stdout.read() == b""
    assert process.wait(60) == 0


@pytest.mark.parametrize("megabytes, rounds", [(5, 2), pytest.param(50, 10, marks=pytest.mark.slow)])
@pytest.mark.essential
def test_a_slow_reader_gets_the_last_byte(wks, repo, watchdog, megabytes, rounds):
    data = noise(megabytes * MB)
    repo.write("big.bin", data)
    for _ in range(rounds):
        process = watchdog(wks.start("run", "--", "cat", "big.bin"), 240 * rounds)
        digest, left = hashlib.sha256(), len(data)
        while chunk := process.stdout.read(65536):
            digest.update(chunk)
            left -= len(chunk)
            # Slowest at the end, when the command has already exited.
            time.sleep(0.005 if left > 4 * 65536 else 0.6)
        assert (process.wait(60), left, digest.digest()) == (0, 0, hashlib.sha256(data).digest())


@pytest.mark.parametrize("child", ["sleep 900", "setsid sleep 900", "yes >&2"])
def test_a_background_child_does_not_hang_the_run(wks, child):
    assert wks.sh(f"{child} & echo done", stderr=subprocess.DEVNULL).out == "done\n"


# Statuses and signals


@pytest.mark.essential
def test_exit_statuses_are_a_shells(wks, repo):
    repo.write("not-executable", "#!/bin/sh\n")
    repo.write("no-first-line", "exit 9\n", mode=0o755)
    wks("run", "--", "false", status=1)
    wks("run", "--", "./no-first-line", status=9)
    wks.sh("exit 255", status=255)
    wks.sh("kill -TERM $$", status=143)
    assert "not-executable" in wks("run", "--", "./not-executable", status=126).err
    missing = wks("run", "--", "no-such-program", status=127)
    assert "no-such-program" in missing.err and missing.out == ""
    assert "out of memory" not in wks.sh("kill -KILL $$", status=137).err


def test_broken_settings_are_wks_s_own_failure(wks, repo):
    repo.write(".devcontainer/devcontainer.json", '{ "customizations": { "wks": ')
    result = wks("run", "--", "echo", "ran", status=125)
    assert "devcontainer.json" in result.err and result.out == ""


def test_the_command_inherits_no_signal_settings_and_no_descriptors(wks):
    status = wks("run", "--", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").out
    assert status.split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
    assert wks("run", "--", "ls", "/proc/self/fd").out.split() == ["0", "1", "2", "3"]  # 3 is ls's own


@pytest.mark.parametrize("trap", [":", "trap '' TERM INT HUP"], ids=["obedient", "stubborn"])
@pytest.mark.essential
def test_a_timeout_ends_the_command_and_keeps_its_changes(wks, trap):
    result = wks.sh(f"{trap}; echo early >note; sleep 900", "--timeout", "4s", status=124)
    assert "timed out" in result.err
    assert "+early" in wks("diff").out


def test_a_timeout_holds_while_nobody_reads_the_output(wks):
    process = wks.start("run", "--timeout", "3s", "--", "yes")
    read_line(process.stdout)
    time.sleep(5)
    assert b"timed out" in process.communicate(timeout=60)[1]
    assert process.returncode == 124


def test_a_timeout_that_is_not_reached_changes_nothing(wks):
    assert "timed out" not in wks.sh("exit 3", "--timeout", "1h", status=3).err


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_signals_reach_the_whole_process_group(wks, repo, name):
    # A shell runs its trap only after its child has ended, so each line shows that all below got the signal.
    repo.write(
        "nest.sh",
        f"""trap 'echo "level $1"; exit 7' {name}
        if [ "$1" = 3 ]; then echo ready; while :; do sleep 0.2; done; else sh nest.sh $(($1 + 1)); fi
        """,
    )
    process = wks.start("run", "--", "sh", "nest.sh", "1")
    read_line(process.stdout)
    process.send_signal(signal.Signals["SIG" + name])
    assert process.communicate(timeout=60)[0] == b"level 3\nlevel 2\nlevel 1\n"
    assert process.returncode == 7


@pytest.mark.parametrize("name", ["INT", *(pytest.param(name, marks=pytest.mark.slow) for name in ("TERM", "HUP"))])
def test_no_descendant_calls_out_after_a_signal(net, repo, name):
    # In the background, where a shell makes them ignore INT, and the grandchild in a session of its own.
    repo.write("call.sh", f"while :; do curl -s {net.http}/$1 >/dev/null; sleep 0.05; done\n")
    script = "sh -c 'setsid sh call.sh grandchild & exec sh call.sh child' & wait"
    process = net.wks.start("run", "--allow", net.http, "--", "sh", "-c", script)
    wait_until(lambda: {"GET /child", "GET /grandchild"} <= set(net.app.paths()), "calls from both", 240)
    family = processes(process.pid)
    number = signal.Signals["SIG" + name]
    process.send_signal(number)
    assert process.wait(60) == 128 + number
    wait_until(lambda: not any(p.alive() for p in family), "the callers and their proxy to end", 60)


def test_a_signal_to_the_callers_group_ends_the_command_and_keeps_its_changes(wks):
    process = wks.start("run", "--", "sh", "-c", "echo early >note; echo ready; exec sleep 900")
    read_line(process.stdout)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(60) == 143
    assert "+early" in wks("diff").out


@pytest.mark.essential
def test_a_killed_client_ends_the_command_and_keeps_its_changes(wks, repo):
    before = repo.files()
    process = wks.start("run", "--", "sh", "-c", "echo early >note; echo ready; sleep 900")
    read_line(process.stdout)
    sandbox = [p for p in processes(process.pid) if p.is_sandbox or p.is_supervisor]
    assert sandbox and repo.files() == before
    process.kill()
    wait_until(lambda: not any(p.alive() for p in sandbox), "the sandbox to end", 60)
    assert "+early" in wks("diff").out
    assert repo.files() == before and repo.status() == ""
    assert wks.sandboxes() == []


# The terminal


def test_without_a_terminal_the_command_has_none(wks):
    wks.sh("if [ -t 0 ] || [ -t 1 ] || [ -t 2 ]; then exit 1; fi")


@pytest.mark.essential
def test_the_terminal_has_its_size_and_follows_a_resize(wks):
    terminal = wks.spawn("run", "--", "sh", rows=40, columns=132)
    terminal.expect(r"\$ ")
    terminal.send("stty size </dev/tty; [ -t 0 -a -t 1 -a -t 2 -a -O $(tty) ]; echo status=$?\r")
    terminal.expect(r"40 132\r\nstatus=0\r\n")
    terminal.send("trap 'stty size; exit 5' WINCH; set +m; echo wait$((1 + 1)); while :; do sleep 0.1; done\r")
    terminal.expect("wait2")
    terminal.resize(50, 100)
    terminal.expect("50 100", 30)
    assert terminal.wait() == 5
    assert terminal.modes() == terminal.initial_modes


def test_job_control_works_inside_a_shell(wks):
    terminal = wks.spawn("run", "-e", "PS1=inner> ", "--", "bash", "--norc")
    terminal.expect("inner> ")
    # No fork: a shell that is stopped in the middle of a vfork never reports it.
    terminal.send("sh -c 'echo tick$((1 + 1)); exec sed s/in/on/'\r")
    terminal.expect("tick2")
    terminal.send(CTRL_Z)
    terminal.expect(r"(?s)Stopped.*inner> ", 30)
    terminal.send("fg\r")
    terminal.expect("exec sed")
    terminal.send("it goes in\r")
    terminal.expect("it goes on", 30)
    terminal.send(CTRL_C)
    terminal.expect("inner> ", 30)
    terminal.send("exit\r")
    assert terminal.wait() == 130


def test_ctrl_c_and_ctrl_d_reach_the_command(wks):
    for key, status in ((CTRL_C, 130), (CTRL_D, 0)):
        terminal = wks.spawn("run", "--", "sh", "-c", "echo ready; exec cat")
        terminal.expect("ready")
        terminal.send(key)
        assert terminal.wait() == status
        assert terminal.modes() == terminal.initial_modes


def test_redirected_streams_stay_apart_from_the_terminal(wks, tmp_path):
    script = """wks run -q -- sh -c 'printf "a\\nb\\n"; echo on-screen >&2' >"$1/out"
        wks run -q -- sh -c 'echo shown; echo hidden >&2' 2>"$1/err"
        printf 'a\\004b' | wks run -q -- wc -c"""
    terminal = wks.terminal(["sh", "-ec", script, "sh", str(tmp_path)])
    terminal.expect(r"(?s)on-screen\r+\n.*shown\r+\n.*3\r+\n")
    assert terminal.wait() == 0 and "hidden" not in terminal.output
    assert (tmp_path / "out").read_bytes() == b"a\nb\n"
    assert (tmp_path / "err").read_bytes() == b"hidden\n"


@pytest.mark.parametrize(
    "victim, name",
    [("client", "TERM"), ("client", "QUIT"), ("client", "KILL"), ("supervisor", "KILL"), ("sandbox", "KILL")],
)
def test_the_terminal_is_restored_however_the_run_ends(wks, victim, name):
    terminal = wks.terminal(["sh", "-c", "wks run -- sh -c 'echo ready; exec cat'; echo status=$?; sleep 900"])
    terminal.expect("ready")
    assert not terminal.modes()[3] & termios.ICANON
    tree = processes(terminal.process.pid)
    chosen = {
        "client": tree[:1],
        "supervisor": [p for p in tree if p.is_supervisor],
        "sandbox": [p for p in tree if p.is_sandbox],
    }
    number = signal.Signals["SIG" + name]
    os.kill(chosen[victim][0].pid, number)
    assert int(terminal.expect(r"status=(\d+)\s", 60)[1]) == (128 + number if victim == "client" else 125)
    wait_until(lambda: terminal.modes() == terminal.initial_modes, "the terminal's modes to come back", 15)


def test_a_run_in_the_background_leaves_the_terminal_alone(wks):
    terminal = wks.terminal(["sh", "-mc", "wks run -- echo from-behind & wait $!; echo status=$?"])
    assert terminal.expect(r"(?s)status=(\d+)\s")[1] == "0"
    assert "from-behind" in terminal.output
    assert terminal.modes() == terminal.initial_modes


@pytest.mark.parametrize("on_terminal", [True, False], ids=["terminal", "no-terminal"])
def test_a_git_hook_decides_by_the_commands_status(wks, repo, on_terminal):
    repo.write(".git/hooks/pre-commit", "#!/bin/sh\nexec wks run -- grep -q good README.md\n", mode=0o755)
    commit = ["git", "commit", "-qam", "second"]
    for content, status, commits in (("bad\n", 1, "1"), ("good\n", 0, "2")):
        repo.write("README.md", content)
        if on_terminal:
            assert wks.terminal(commit).wait(240) == status
        else:
            assert subprocess.run(commit, cwd=repo, env=wks.env, timeout=240).returncode == status
        assert repo.git("rev-list", "--count", "HEAD") == commits


def test_a_helper_that_outlives_the_command_has_its_last_words(wks):
    assert wks("run", "--", "bash", "-c", "exec > >(sort); echo b; echo a").out == "a\nb\n"


def test_changes_are_saved_after_the_command_kills_every_process(wks):
    wks("run", "--", "sh", "-c", "echo x >kept; sudo sh -c 'kill -9 -1'", status=None)
    assert "kept" in wks("diff", "--stat").out


def test_output_that_cannot_be_written_is_an_error_and_the_changes_are_named(wks):
    with open("/dev/full", "wb") as full:
        result = wks.sh("echo x >kept; echo lost", stdout=full, status=125)
    assert "No space left" in result.err and "wks apply" in result.err
