"""The settings setup and health: done once, in the template."""

import json

import pytest

pytestmark = pytest.mark.tiers("ns")
STAMP = "head -c 8 /dev/urandom | od -An -tx8 >~/stamp"


def configure(repo, **settings):
    repo.write(".devcontainer/devcontainer.json", json.dumps({"customizations": {"wks": settings}}))


def start(wks):
    return wks("show", "--json").json()["start"]


@pytest.mark.tiers("ns", "emulated", "kvm")
def test_the_set_up_runs_once_and_is_no_part_of_the_changes(wks, repo):
    repo.commit({".gitignore": "deps/\n"})
    steps = [STAMP, "mkdir deps; echo lib >deps/a; echo spoiled >README.md; sudo touch /opt/tool"]
    configure(repo, setup=steps, health=["test -e deps/a"])
    first = wks.sh("cat ~/stamp deps/a README.md; test -e /opt/tool")
    assert start(wks) == "built" and first.out.endswith("lib\n" + repo.read("README.md"))
    assert "changed" not in first.err
    repo.commit({"new.txt": "new\n"})
    assert wks.sh("cat ~/stamp deps/a README.md; test -e new.txt").out == first.out
    assert start(wks) == "restored"


def test_a_changed_lockfile_or_script_makes_a_new_template(wks, repo):
    repo.commit({"web/package-lock.json": "one\n", "setup.sh": "cp web/package-lock.json ~/installed\n"})
    configure(repo, setup=["sh ./setup.sh"])
    assert wks.sh("cat ~/installed").out == "one\n"
    repo.write("web/package-lock.json", "two\n")
    assert wks.sh("cat ~/installed").out == "two\n"
    repo.write("web/package-lock.json", "one\n")
    assert wks.sh("cat ~/installed").out == "one\n" and start(wks) == "restored"
    repo.write("setup.sh", "echo three >~/installed\n")
    assert wks.sh("cat ~/installed").out == "three\n"


def test_a_failed_step_is_shown_with_its_output_and_leaves_no_template(wks, repo):
    before = wks.templates()
    configure(repo, setup=["true", "echo the-cause >&2; exit 7"])
    result = wks("run", "--", "echo", "ran", status=125)
    assert "step 2 of 2" in result.err and "status 7" in result.err and "the-cause" in result.err
    assert result.out == "" and wks.templates() == before


def test_the_set_up_passes_the_same_policy(wks, repo):
    configure(repo, setup=["curl -fsS http://packages.test/"])
    err = wks("run", "--", "true", status=125).err
    assert "denied packages.test:80" in err and "403" in err


def test_a_health_check_is_tried_until_it_passes(wks, repo):
    configure(repo, setup=["(sleep 2; touch ~/up) >/dev/null 2>&1 &"], health=["test -e ~/up"])
    wks.sh("test -e ~/up")


def test_runs_that_need_one_template_share_its_build(wks, repo):
    configure(repo, setup=[STAMP, "sleep 1"])
    runs = [wks.start("run", "--", "cat", "/home/dev/stamp") for _ in range(3)]
    stamps = {run.communicate(timeout=120)[0] for run in runs}
    assert len(stamps) == 1 and stamps != {b""}


def test_a_lockfile_in_a_submodule_counts(wks, repo, make_repo):
    library = make_repo("library")
    library.commit({"Cargo.lock": "one\n"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    configure(repo, setup=["cat lib/Cargo.l* >~/installed"])
    assert wks.sh("cat ~/installed").out == "one\n"
    repo.write("lib/Cargo.lock", "two\n")
    assert wks.sh("cat ~/installed").out == "two\n"


@pytest.mark.tiers("ns", "emulated", "kvm")
@pytest.mark.slow
def test_the_first_call_works_after_a_set_up_that_ends_with_a_burst(net, wks, repo):
    net.add_secret()
    net.configure(allow=[net.http])
    for round in range(10):
        burst = f"curl -fsZ -H 'Connection: close' '{net.http}/burst/{round}/[1-40]' 'https://api.test/burst/{round}/[1-10]'"
        configure(repo, setup=[burst])
        assert wks.sh(f"curl -fsS -m 60 {net.http}/first https://api.test/first").out == "okok"
        assert start(wks) == "built"
    assert len(net.app.seen) == 10 * 52
