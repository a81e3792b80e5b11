"""wks run -n: clones of one state, their output, and the table at the end."""

import json
import re
import signal

import pytest
from support.agents import CLAUDE
from support.data import services
from support.host import processes, read_line, wait_until
from support.models import mock_models
from support.wks import IMAGE_TIMEOUT, network_env

ns = pytest.mark.tiers("ns")


def rows(out):
    header, *lines = [line for line in out.splitlines() if not line.startswith("[")]
    return [dict(zip(header.split(), re.split(r"  +", line))) for line in lines]


def said(out, index):
    return re.findall(rf"^\[{index}\] (.*)$", out, re.M)


@ns
def test_each_clone_has_its_number_and_its_row(wks):
    script = 'cat; echo "$WKS_INDEX of $WKS_COUNT"; echo aside >&2; [ $WKS_INDEX = 1 ] || exit $WKS_INDEX; echo won >made'
    result = wks.sh(script, "-n", "3", "--name", "try", input="not for them\n", status=2)
    table = rows(result.out)

    assert [said(result.out, i) + said(result.err, i) for i in (1, 2, 3)] == [[f"{i} of 3", "aside"] for i in (1, 2, 3)]
    assert [(row["NAME"], row["EXIT"], row["TOKENS"], row["CHANGES"]) for row in table] == [
        ("try-1", "0", "-", "1 file +1 -0"),
        ("try-2", "2", "-", "none"),
        ("try-3", "3", "-", "none"),
    ]
    won, lost = table[0]["RUN"], table[1]["RUN"]
    assert f"1 of 3 succeeded; next: wks trace {lost}, wks diff {won}, wks apply {won}\n" in result.err
    assert len(wks("ls", "--json").json()) == 3
    assert "1 of 3" in wks("replay", "--rerun", won).out
    wks("apply", won)
    assert wks.sh("cat made").out == "won\n"


@pytest.mark.slow_when_emulated
def test_a_queued_clone_gets_the_state_of_the_start(wks, repo):
    wks.configure(pool={"memory": "64M"})
    repo.commit({".gitignore": "ignored\n"})
    for name in ("staged", "ignored", "README.md"):
        repo.write(name, "before\n")
    repo.git("add", "staged")
    script = """
        [ $WKS_INDEX = 2 ] || { echo waiting; until [ -e /tmp/go ]; do sleep 0.05; done; }
        git rev-parse HEAD; git status --short; cat staged ignored README.md; echo $WKS_INDEX >>README.md
    """
    head = wks.sh("git rev-parse HEAD").out.strip()
    fan = wks.start("run", "-n2", "--name", "q", "--include", "ignored", "--", "sh", "-ec", script)
    assert read_line(fan.stdout) == b"[1] waiting\n"
    repo.write("ignored", "after\n")
    repo.commit({"staged": "after\n", "README.md": "after\n", "new": "after\n"})
    wks("show", "q-2", status=1)
    wks("exec", "q-1", "--", "touch", "/tmp/go", status=None)
    out, err = (text.decode() for text in fan.communicate(timeout=240))

    assert fan.returncode == 0 and "2 runs, 1 at a time" in err, err
    assert said(out, 1) == said(out, 2) == [head, " M README.md", "A  staged", "before", "before", "before"]
    assert " before\n+2\n" in wks("diff", "q-2").out and wks("show", "q-2", "--json").json()["head"] == head


@ns
def test_lines_stay_whole_clean_and_bounded(wks):
    script = r"""
        for i in $(seq 200); do printf a$WKS_INDEX; printf 'b%s\r\n' $WKS_INDEX; done
        printf '\033[2J\r[9] x\n'; head -c 70000 /dev/zero | tr '\0' z
    """
    out = wks.sh(script, "-n", "2").out
    for i in (1, 2):
        *short, hostile, first, rest = said(out, i)
        assert short == [f"a{i}b{i}"] * 200 and (first, rest) == ("z" * 65536, "z" * 4464)
        assert hostile.startswith(r"\x1b[2J") and hostile.isprintable()


@ns
def test_ctrl_c_stops_all_and_leaves_the_table(wks):
    wks.configure(pool={"memory": "64M"})
    fan = wks.start("run", "-n", "3", "--", "sh", "-c", "echo x >made; echo up; exec sleep 600")
    assert read_line(fan.stdout) == b"[1] up\n"
    fan.send_signal(signal.SIGINT)
    table = rows(fan.communicate(timeout=60)[0].decode())

    assert fan.returncode == 130
    assert [(row["EXIT"], row["CHANGES"]) for row in table] == [("130", "1 file +1 -0"), *[("not started", "-")] * 2]
    wait_until(lambda: not wks.sandboxes(), "the sandboxes to go")


@pytest.mark.slow_when_emulated
@pytest.mark.parametrize("flags, left", [([], 2), (["--rm"], 0)])
def test_a_killed_client_ends_its_clones_and_starts_no_more(wks, repo, flags, left):
    wks.configure(pool={"memory": "1G"})
    script = "echo early >note; echo up; exec sleep 900"
    fan = wks.start("run", "-n", "5", "--memory", "512M", *flags, "--", "sh", "-c", script)
    assert {read_line(fan.stdout), read_line(fan.stdout)} == {b"[1] up\n", b"[2] up\n"}
    started = [p for p in processes(fan.pid) if p.is_sandbox or p.is_supervisor]
    fan.kill()
    wait_until(lambda: not any(p.alive() for p in started), "the clones to end", 120)
    runs = wks("ls", "--json").json()

    assert started and len(runs) == repo.git("for-each-ref").count("refs/wks") == left
    assert all("+early" in wks("diff", run["id"]).out for run in runs)
    assert wks.sandboxes() == []


@ns
def test_a_queued_clone_needs_nothing_that_the_image_was_made_from(wks, tmp_path):
    wks.configure(pool={"memory": "64M"})
    tool = tmp_path / "say"
    tool.write_text("#!/bin/sh\necho before\n")
    tool.chmod(0o755)
    script = "say; [ $WKS_INDEX = 2 ] || until [ -e /tmp/go ]; do sleep 0.05; done"
    fan = wks.start("run", "-n2", "--name", "q", "--tool", tool, "--", "sh", "-ec", script)
    assert read_line(fan.stdout) == b"[1] before\n"
    tool.unlink()
    wks("exec", "q-1", "--", "touch", "/tmp/go", status=None)
    out, err = (text.decode() for text in fan.communicate(timeout=240))

    assert fan.returncode == 0 and said(out, 2) == ["before"], err


@ns
@pytest.mark.slow
def test_neither_a_deaf_command_nor_a_stalled_reader_holds_it(wks):
    fan = wks.start("run", "-n", "2", "--", "sh", "-c", "trap '' TERM; yes")
    read_line(fan.stdout)
    fan.terminate()
    assert fan.wait(60) == 143
    assert all(run["state"] == "done" for run in wks("ls", "--json").json())


@ns
def test_a_note_that_all_share_comes_once(wks):
    wks.env["MY_KEY"] = "made-up-value"
    wks("secret", "add", "TOKEN", "--host", "unruled.test", "--from-env", "MY_KEY")
    said = wks.sh("true", "--secret", "TOKEN", "-n", "3").err
    assert said.count("a secret is bound to unruled.test") == 1


@ns
def test_each_clone_can_be_stopped_removed_or_paused_alone(wks):
    wks.configure(pool={"memory": "64M"})
    fan = wks.start("run", "-n", "3", "--rm", "--name", "s", "--", "sh", "-c", "echo up; exec sleep 600")
    for index, order in enumerate((["stop"], ["rm", "--force"], ["pause"]), 1):
        assert read_line(fan.stdout) == b"[%d] up\n" % index
        wks(*order, f"s-{index}")
    table = rows(fan.communicate(timeout=60)[0].decode())

    assert [row["EXIT"] for row in table] == ["143", "143", "125 (paused)"]
    assert [(run["name"], run["state"]) for run in wks("ls", "--json").json()] == [("s-3", "paused")]


@ns
def test_json_is_alone_on_stdout_and_kept_clones_rest(wks):
    result = wks.sh("cat; echo $WKS_INDEX | tee /tmp/mine", "-n", "2", "--json", "--keep")
    first, second = result.json()

    assert said(result.err, 2) == ["2"]
    assert (first["index"], first["exit_code"], first["error"], first["run"]["state"]) == (1, 0, None, "paused")
    assert wks("exec", second["run"]["id"], "--", "cat", "/tmp/mine").out == "2\n"
    wks("stop", second["run"]["id"])


@ns
def test_staged_and_rm_go_with_it(wks, repo):
    repo.write("half", "staged\n")
    repo.git("add", "half")
    repo.write("half", "unstaged\n")
    result = wks.sh("cat half; echo more >>half", "-n", "2", "--staged", "--rm")

    assert said(result.out, 1) == said(result.out, 2) == ["staged"] and "next" not in result.err
    assert [row["CHANGES"] for row in rows(result.out)] == ["1 file +1 -0"] * 2
    assert wks("ls", "--json").json() == [] and "refs/wks" not in repo.git("for-each-ref")


@pytest.mark.parametrize(
    "flags, message",
    [
        ("-n 0", "from 1 to 1000"),
        ("-n 1001", "from 1 to 1000"),
        ("-n many", "'many' is not a whole number"),
        ("-n 2 --apply", "wks apply RUN"),
        ("-n 2 -d", "--detach does not go with -n"),
        ("-n 2 --publish 8000", "--publish 0:8000"),
        ("-n 10 --name " + "x" * 62, "name"),
        ("--json", "--json goes with -n"),
    ],
)
def test_what_makes_no_sense_is_refused(cli, flags, message):
    assert message in cli("run", *flags.split(), "--", "true", status=125).err


@ns
@pytest.mark.slow
def test_set_up_runs_once_and_start_commands_once_in_each(fresh_wks, repo):
    recipe = {"postCreateCommand": "od -An -N8 -tx8 /dev/urandom >~/built", "postStartCommand": "echo started >>~/log"}
    repo.write(".devcontainer.json", json.dumps(recipe))
    out = fresh_wks.sh("cat ~/built ~/log", "-n", "3").out
    assert said(out, 1) == said(out, 2) == said(out, 3) and said(out, 1)[1:] == ["started"]
    assert len(fresh_wks.templates()) == 1


@pytest.mark.slow
def test_each_clone_has_its_own_database_and_its_own_luck(wks, repo):
    repo.commit({"seed.sql": "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0);"})
    services(repo, postgres={"seed": "seed.sql"})
    script = """
        od -An -N8 -tx8 /dev/urandom
        psql -qAt -c "SELECT random()" -c "INSERT INTO t VALUES (770$WKS_INDEX)" -c "SELECT id FROM t ORDER BY id"
    """
    result = wks.sh(script, "-n", "2", env=network_env(), timeout=IMAGE_TIMEOUT)
    first, second = said(result.out, 1), said(result.out, 2)
    table = rows(result.out)

    assert (first[2:], second[2:]) == (["0", "7701"], ["0", "7702"])
    assert first[0] != second[0] and first[1] != second[1]
    assert [row["CHANGES"] for row in table] == ["data", "data"] and "wks db diff" in result.err
    assert [re.findall(r"\b770\d\b", wks("db", "diff", row["RUN"]).out) for row in table] == [["7701"], ["7702"]]


@pytest.mark.slow
def test_agents_have_their_tokens_in_the_table(wks):
    with mock_models() as models:
        out = wks("run", "-n", "2", "claude", "-p", "go", env=CLAUDE.env(wks, models.port, "made-up-key-0123456789")).out
    assert [said(out, i) for i in (1, 2)] == [["done"]] * 2
    for row in rows(out):
        tokens = wks("show", row["RUN"], "--json").json()["tokens"]
        assert int(row["TOKENS"]) == tokens["input"] + tokens["output"] > 0
