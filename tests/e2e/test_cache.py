"""The setting `cache`: builds neither redo nor skip work."""

import os

import pytest

MAKEFILE = """\
build/all: build/a.o build/b.o build/c.o
\t@cat $^ > $@
build/%.o: %.c
\t@mkdir -p build; cp $< $@; echo $*
"""
LONG_AGO = (10**9, 10**9)
only_ns = pytest.mark.tiers("ns")


@pytest.fixture
def project(wks, repo):
    for folder in wks.home.glob("cache/folders/*"):
        (folder / "index").unlink(missing_ok=True)
        (folder / "problem").unlink(missing_ok=True)
    wks.configure(cache=["./build/", "~/.cache/tool"])
    repo.write("Makefile", MAKEFILE)
    for name in "abc":
        repo.write(f"{name}.c", f"{name}1\n")
    repo.commit()
    return repo


def make(wks, *flags, then="true") -> tuple[str, str]:
    """What was rebuilt, and the result."""
    *rebuilt, result = wks.sh(f"make -s; echo $(cat build/all); {then}", *flags).out.splitlines()
    return " ".join(rebuilt), result


def bodies(wks) -> set[str]:
    return {path.name for path in wks.home.glob("cache/folders/*/data/*")}


def test_rebuilds_exactly_what_changed(wks, project):
    assert make(wks) == ("a b c", "a1 b1 c1")
    assert not project.git("for-each-ref", "refs/wks")

    project.write("a.c", "a2\n")
    os.utime(os.path.join(project, "a.c"), LONG_AGO)
    project.write("b.c", "b1\n")
    assert make(wks) == ("a", "a2 b1 c1")
    assert make(wks) == ("", "a2 b1 c1")


@only_ns
def test_follows_content_through_history_and_runs(wks, project):
    project.write("a.c", "a2\n")
    assert make(wks, then="echo b9 > b.c; make -s > /dev/null") == ("a b c", "a2 b1 c1")
    project.git("checkout", "a.c")
    assert make(wks, then="echo c9 > c.c; make -s > /dev/null") == ("a b", "a1 b1 c1")
    wks("apply", "last")
    assert make(wks) == ("", "a1 b1 c9")

    project.write("b.c", "b2\n")
    os.utime(os.path.join(project, "b.c"), LONG_AGO)
    wks.sh("true")
    assert make(wks) == ("b", "a1 b2 c9")


@only_ns
def test_a_warm_sandbox_follows_saves_and_edits(wks, project):
    wks.env["WKS_POOL"] = "1"
    wks("pool", "warm")
    assert make(wks) == ("a b c", "a1 b1 c1")
    for name, text, expected in [("a", "a2", "a2 b1 c1"), ("a", "a1", "a1 b1 c1"), ("c", "c2", "a1 b1 c2")]:
        wks("pool", "warm")
        os.utime(project.write(f"{name}.c", f"{text}\n"), LONG_AGO)
        os.utime(project / "b.c")
        assert make(wks) == (name, expected)
        assert wks("show", "last", "--json").json()["start"] == "warm"
    assert not project.git("for-each-ref", "refs/wks")
    wks("daemon", "stop")


@only_ns
def test_carries_every_kind_of_file_and_removals(wks, project):
    listing = "find build ~/.cache/tool -printf '%p %y %m %T@ %l\\n' | sort"
    first = wks.sh(
        "mkdir -p build/empty build/old ~/.cache/tool; echo x > build/old/x; ln -s /etc/passwd build/link;"
        f"echo y > ~/.cache/tool/y; chmod 750 ~/.cache/tool/y; touch -d 2001-01-01 'build/a b'; {listing}"
    )
    assert wks.sh(f"{listing}; rm -r build/old; mkfifo build/pipe").out == first.out
    before = bodies(wks)
    assert wks.sh("ls build; cat ~/.cache/tool/y").out == "a b\nempty\nlink\ny\n"
    assert bodies(wks) <= before


@only_ns
def test_tracked_files_win_and_stay_in_the_diff(wks, project):
    wks.sh("mkdir -p build/d; echo cached > build/keep; echo cached > build/d/x; echo cached > build/out")
    project.write("build/keep", "tracked\n")
    project.write("build/d", "tracked\n")
    project.commit()
    project.write("build/out", "from the host\n")
    result = wks.sh("cat build/keep build/d build/out; echo edited > build/keep; echo new > build/new")
    assert result.out == "tracked\ntracked\ncached\n"
    assert project.git("diff", "--name-only", "HEAD", "--glob=refs/wks/*").split() == ["build/keep"]


@only_ns
def test_agents_and_cold_runs_do_not_write(wks, project):
    project.write("claude", "#!/bin/sh\ncat build/mark; echo agent > build/mark\n")
    os.chmod(os.path.join(project, "claude"), 0o755)
    wks.sh("mkdir build; echo user > build/mark")
    assert wks("run", "--", "./claude").out == "user\n"
    assert wks.sh("env X=1 ./claude -p go").out == "user\n"
    wks.sh("mkdir build; echo cold > build/mark", "--cold")
    assert wks.sh("cat build/mark").out == "user\n"
    assert not project.git("for-each-ref", "refs/wks")


@only_ns
def test_too_much_or_damage_costs_only_a_rebuild(wks, project):
    make(wks)
    wks.sh("truncate -s 11G build/huge")
    result = wks.sh("make -s; ls build")
    assert "huge" not in result.out and "a.o" in result.out
    assert "more than the limit of 10" in result.err

    wks("run", "--", "./claude", status=127)  # waits for the save
    for body in wks.home.glob("cache/folders/*/data/*"):
        body.write_bytes(b"")
    assert make(wks) == ("a b c", "a1 b1 c1")


@only_ns
def test_runs_at_the_same_time_leave_one_whole_copy(wks, project):
    wks.sh("mkdir build; echo kept > build/kept")
    script = "for i in $(seq 50); do echo $0 > build/$i; done"
    runs = [wks.start("run", "--", "sh", "-c", script, name) for name in "xyz"]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0, 0]
    assert wks.sh("cat build/kept; cat build/[0-9]* | uniq -c").out.split()[:2] == ["kept", "50"]


@pytest.mark.parametrize("folder", ["../x", "/var/cache", ".", "~", ".git/x", "*/target", "$HOME/x"])
def test_refuses_what_is_no_folder_of_the_sandbox(cli, repo, folder):
    cli.configure(cache=[folder])
    assert f"cache: '{folder}'" in cli("run", "--", "true", cwd=repo, status=125).err
