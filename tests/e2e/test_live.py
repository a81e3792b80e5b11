"""Code that goes into and out of a live run, and into the run that continues a finished one."""

import pytest

LINES = "".join(f"{n}\n" for n in range(1, 10))


def inside(wks, script):
    return wks("exec", "live", "--", "sh", "-ec", script).out


def changed_lines(wks, run="live"):
    return [line for line in wks("diff", run).out.splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")]


def applied(wks):
    return wks("show", "live", "--json").json()["applied"]


@pytest.mark.tiers("ns")
def test_diff_and_apply_follow_a_live_run(wks, repo):
    repo.commit({"note": "old\n"})
    wks.sh("echo one >note", "--keep", "--name", "live")
    wks("apply", "live")
    result = repo.git("for-each-ref", "refs/wks")
    assert changed_lines(wks) == ["-old", "+one"]
    assert applied(wks) and repo.git("for-each-ref", "refs/wks") == result

    inside(wks, "echo two >note")
    assert changed_lines(wks) == ["-old", "+two"] and not applied(wks)
    wks("apply", "live")
    assert repo.read("note") == "two\n"

    inside(wks, "git checkout -q .")
    assert changed_lines(wks) == []

    churn = "while :; do mkdir -p d/e; seq 9999 >d/e/f; echo more >>log; rm -r d; echo x >d; rm d; done"
    inside(wks, f"setsid sh -c '{churn}' </dev/null >/dev/null 2>&1 & until [ -s log ]; do sleep 0.1; done")
    for _ in range(5):
        assert "log" in wks("diff", "live", "--stat").out
    wks("stop", "live")


def test_sync_merges_edits_and_names_conflicts_also_after_a_pause(wks, repo):
    repo.commit({"long": LINES, "both": "old\n", "doomed": "x\n"})
    wks.sh("sed -i s/1/run/ long; echo run >both", "--keep", "--name", "live")
    repo.commit({"long": LINES.replace("9", "user")})
    repo.write("new", "new\n")
    (repo / "doomed").unlink()
    assert wks("sync", "live", "--json").json()["sent"] == ["doomed", "long", "new"]
    merged = LINES.replace("1", "run").replace("9", "user")
    assert inside(wks, "cat long new; test ! -e doomed; rm new") == merged + "new\n"

    wks("pause", "live")
    repo.write("both", "user\n")
    repo.git("gc", "-q", "--prune=now")
    assert "both stays as the run has it" in wks("sync", "live", status=1).err
    assert changed_lines(wks) == ["-old", "+run", "-1", "+run", "-new"]
    repo.write("both", "old\n")
    wks("apply", "live")
    assert (repo.read("long"), repo.read("both")) == (merged, "run\n")
    assert not (repo / "new").exists() and not (repo / "doomed").exists()
    wks("stop", "live")


@pytest.mark.tiers("ns")
def test_continue_starts_from_a_finished_runs_files_and_commits(wks, repo):
    wks.sh("echo one >note; git add note; git commit -qm work; echo left >left", "--name", "first")
    wks("apply", "first")
    repo.git("switch", "-qc", "other")
    repo.commit({"mine": "mine\n", "left": "reworked\n"})
    script = "git status -sb; git log -1 --format=%s; cat left; test ! -e mine && echo two >>note"
    assert wks("continue", "--name", "second", "first", "--", "sh", "-c", script).out == "## main\n?? left\nwork\nleft\n"
    assert changed_lines(wks, "second") == ["+left", "+one", "+two"]
    wks("apply", "second", "--branch", "out")
    assert repo.git("log", "-1", "--format=%s", "out^").strip() == "work"
    assert repo.git("show", "out:note").split() == ["one", "two"]
    wks("apply", "second")
    assert [repo.read(name) for name in ("note", "left", "mine")] == ["one\ntwo\n", "reworked\n", "mine\n"]
