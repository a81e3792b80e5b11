"""wks diff and wks apply, on the results of real runs."""

import pytest

LINES = "".join(f"{n}\n" for n in range(1, 10))


def last_id(wks):
    return wks("show", "--json").json()["id"]


def test_diff_then_apply_keeps_my_edits(wks, repo):
    repo.commit({"a": LINES, "d/gone": "x\n"})
    repo.write("README.md", "mine\n")
    wks.sh(r"sed -i s/1/one/ a; rm d/gone; printf '\0\1' >bin; echo t >d/tool; chmod +x d/tool; ln -s a link")
    assert wks("diff", "--name-status").out == "M\ta\nA\tbin\nD\td/gone\nA\td/tool\nA\tlink\n"
    assert "5 files changed" in wks("diff", "--stat").out
    assert wks("diff", "--json", "--", "../a", cwd=repo / "d").json()["files"] == [
        {"path": "a", "status": "modified", "binary": False, "insertions": 1, "deletions": 1}
    ]
    assert "outside" in wks("diff", "--", "../elsewhere", status=1).err
    repo.git("apply", "--check", input=wks("diff").stdout)

    repo.write("a", LINES.replace("9", "nine"))
    assert wks("apply", "--json", "--", "link").json()["written"] == ["link"]
    assert "4 files changed" in wks("apply").err
    assert repo.files() == {
        "README.md": b"mine\n",
        "a": LINES.replace("1", "one").replace("9", "nine").encode(),
        "bin": b"\0\1",
        "d/tool": b"t\n",
        "link": "a",
    }
    assert (repo / "d/tool").stat().st_mode & 0o100
    assert repo.git("diff", "--cached") == ""

    (repo / "bin").unlink()
    assert "nothing new" in wks("apply").err
    assert not (repo / "bin").exists()


def test_a_conflict_changes_nothing_until_asked(wks, repo):
    wks.sh("echo run >README.md; echo new >new")
    repo.write("README.md", "mine\n")
    refused = wks("apply", status=1).err
    assert "README.md" in refused and "--conflicts" in refused
    assert repo.files() == {"README.md": b"mine\n"}
    wks("apply", "--conflicts", status=1)
    assert repo.read("README.md") == f"<<<<<<< yours\nmine\n=======\nrun\n>>>>>>> run {last_id(wks)}\n"
    assert repo.read("new") == "new\n"


@pytest.mark.tiers("ns")
def test_each_file_merges_by_its_attributes_which_are_read_once(wks, repo, tmp_path):
    rules = "blank merge=\nlarge filter=lfs\nlog merge=union\nsealed -merge\n"
    names = ("blank", "large", "log", "plain", "sealed")
    repo.commit({".gitattributes": rules, **dict.fromkeys(names, LINES)})
    wks.sh(f"sed -i s/1/one/ {' '.join(names)}; echo run >>log; echo new >added")
    mine = LINES.replace("5", "five") + "mine\n"
    for name in names:
        repo.write(name, mine)
    repo.git("config", "--global", "trace2.normalTarget", tmp_path / "calls")
    wks("apply", "--conflicts", status=1)
    merged = mine.replace("1", "one")
    assert [repo.read(name) for name in names] == [merged, mine, merged + "run\n", merged, mine]
    assert (tmp_path / "calls").read_text().count("cmd_name check-attr") == 1


def test_a_branch_has_only_the_runs_work(wks, repo):
    repo.write("notes", "mine\n")
    wks.sh("echo b >b; git add b; git commit -qm second; echo c >c")
    wks("apply", "--branch", "topic")
    subjects = repo.git("log", "--format=%s", "topic").splitlines()
    assert subjects[0].startswith("Add changes from sh") and subjects[1:] == ["second", "first"]
    assert repo.git("ls-tree", "--name-only", "topic").split() == ["README.md", "b", "c"]
    assert repo.status() == "?? notes"
    assert "already has" in wks("apply", "--branch", "topic").err
    assert "checked out" in wks("apply", "--branch", "main", status=1).err


def test_none_of_my_hooks_runs(wks, repo, tmp_path):
    for event in ("reference-transaction", "post-index-change"):
        repo.write(f".git/hooks/{event}", f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        (repo / f".git/hooks/{event}").chmod(0o755)
        repo.git("config", "--add", "hook.mine.event", event)  # which newer versions of git know
    repo.git("config", "hook.mine.command", f"touch {tmp_path}/ran; :")
    wks.sh("echo new >new")
    wks("apply")
    assert not (tmp_path / "ran").exists()
    repo.git("add", "new")
    assert (tmp_path / "ran").exists()


def test_a_terminal_gets_colour_and_a_pager_but_no_guest_escapes(wks, repo):
    wks.sh(r"printf '\033[8mhidden\n' >f")
    assert b"+\x1b[8mhidden\n" in wks("diff").stdout
    screen = wks.spawn("diff", env={"GIT_PAGER": "sed s/^/paged:/"})
    assert screen.wait() == 0
    assert "paged:\x1b[32m+\\x1b[8mhidden" in screen.output
    assert "\x1b[8m" not in screen.output
    repo.git("config", "core.pager", "sed s/^/mine:/")
    repo.git("config", "color.ui", "false")
    screen = wks.spawn("diff", env={"PAGER": "false"})
    assert screen.wait() == 0
    assert "mine:+\\x1b[8mhidden" in screen.output


def test_apply_asks_which_run(wks, repo):
    wks.sh("true")
    assert "no changes" in wks("diff").err
    assert "no changes" in wks("apply").err
    wks.sh("echo 1 >one")
    first = last_id(wks)
    wks.sh("echo 2 >two")
    listed = wks("apply", status=1).err
    assert first in listed and last_id(wks) in listed
    screen = wks.spawn("apply")
    screen.expect("Apply which")
    screen.send("2\n")
    assert screen.wait() == 0
    assert repo.status() == "?? one"
    wks("apply")
    wks.sh("echo 3 >three", "--apply")
    assert repo.status() == "?? one\n?? three\n?? two"


def test_a_submodules_changes_come_back(wks, repo, make_repo):
    repo.git("submodule", "add", "-q", make_repo("library"), "sub")
    repo.commit()
    wks.sh("echo changed >sub/README.md")
    assert wks("diff", "--name-status").out == "M\tsub/README.md\n"
    wks("apply")
    assert repo.read("sub/README.md") == "changed\n"


@pytest.mark.tiers("ns")
def test_chosen_files_and_only_what_was_seen(wks, repo):
    repo.commit({"old": LINES, "gone": "x\n", "swap": "y\n"})
    wks.sh(r"mv old new; rm gone swap; mkdir swap; touch -- '*.c' a.c --json swap/in 'a\b'", "--keep")

    def apply(*words):
        report = wks("apply", "last", "--json", *words).json()
        return sorted(report["written"]), sorted(report["removed"])

    assert apply("--exact", "--", "*.c", "--json", "a\\b", "swap") == (["*.c", "--json", "a\\b"], ["swap"])
    assert apply("--", "old", "new", "gone") == (["new"], ["gone", "old"])
    assert not wks("show", "--json").json()["applied"]

    seen = wks("diff", "--json").json()["version"]
    wks("exec", "last", "--", "touch", "later")
    assert apply("--seen", seen, "--", "*.c") == (["a.c"], [])
    assert apply("--seen", seen) == (["swap/in"], [])
    assert wks("diff", "--json").json()["version"] != seen
    assert "since you looked" in wks("apply", "last", "--seen", seen, status=1).err
    assert not (repo / "later").exists() and not wks("show", "--json").json()["applied"]
    assert apply("--", "later") == (["later"], [])
    assert wks("show", "--json").json()["applied"]
    wks("stop")
