"""Settings from both places, `wks trust`, and artifacts."""

import json
import os


def ask_for(repo, **settings):
    repo.write(".devcontainer/devcontainer.json", json.dumps({"customizations": {"wks": settings}}))


def granted(cli, repo):
    return cli("trust", "--json", cwd=repo).json()["granted"]


def test_trust_follows_the_requests(cli, repo):
    assert "asks for nothing" in cli("trust", cwd=repo).err
    ask_for(repo, include=[".env"])
    refusal = cli("trust", cwd=repo, status=1).err
    assert ".env" in refusal and "wks trust --yes" in refusal
    assert not granted(cli, repo)

    cli("trust", "--yes", cwd=repo / ".devcontainer")
    ask_for(repo, include=[".env"], cpus=2)
    assert granted(cli, repo)
    ask_for(repo, include=[".env", "*.pem"])
    assert not granted(cli, repo)

    assert cli("trust", "--yes", "--json", cwd=repo).json()["granted"]
    assert cli("trust", "--revoke", "--json", cwd=repo).json()["revoked"]
    assert not granted(cli, repo)
    cli("trust", "--yes", "--revoke", cwd=repo, status=2)


def test_trust_asks_on_a_terminal(cli, repo):
    ask_for(repo, include=["\x1b]0;title\x07"])
    for answer, status in (("\n", 1), ("y\n", 0)):
        terminal = cli.spawn("trust", cwd=repo)
        terminal.expect(r"\[y/N\]")
        terminal.send(answer)
        assert terminal.wait() == status
        assert "\x1b]0;" not in terminal.output
        assert granted(cli, repo) == (status == 0)


def test_mistakes_name_their_place(cli, repo):
    (cli.home / "config.json").write_bytes('{\r\n  // mine\r\n  "memroy": "2G",\r\n}'.encode("utf-16"))
    refusal = cli("trust", cwd=repo, status=1).err
    assert "config.json:3:3: unknown setting 'memroy'; did you mean 'memory'?" in refusal
    cli.configure()
    os.mkfifo(repo / ".devcontainer.json")
    assert "not a regular file" in cli("trust", cwd=repo, status=1, timeout=30).err


def test_a_run_gets_ignored_files_only_with_trust(wks, repo):
    repo.commit({".gitignore": ".env\n"})
    repo.write(".env", "KEY=made-up\n")
    repo.write("notes.txt", "private\n")
    wks.configure(exclude=["notes.txt"])
    ask_for(repo, include=[".env"])
    refused = wks("run", "--", "cat", ".env", status=125)
    assert refused.out == "" and "wks trust" in refused.err

    terminal = wks.spawn("run", "--", "cat", ".env")
    terminal.expect(r"\[y/N\]")
    terminal.send("y\n")
    terminal.expect("KEY=made-up")
    assert terminal.wait() == 0
    assert wks.sh("test ! -e notes.txt; cat .env").out == "KEY=made-up\n"


def test_artifacts_are_listed_and_copied_with_care(wks, repo, tmp_path):
    repo.commit({".gitignore": "out/\n"})
    ask_for(repo, artifacts=["out/"])
    script = "mkdir -p out/bin; echo one >out/a.txt; echo two >out/bin/tool; chmod +x out/bin/tool; exit 3"
    assert "*.none" in wks.sh(script, "--artifact", "*.none", status=3).err
    assert wks("artifacts", "--json").json() == [
        {"path": "out/a.txt", "size": 4, "executable": False},
        {"path": "out/bin/tool", "size": 4, "executable": True},
    ]

    dest = tmp_path / "dest"
    wks("artifacts", dest)
    wks("artifacts", "last", dest)
    assert os.access(dest / "out/bin/tool", os.X_OK)
    (dest / "out/a.txt").write_text("mine\n")
    (dest / "out/bin/tool").unlink()
    assert "--force" in wks("artifacts", dest, status=1).err
    assert (dest / "out/a.txt").read_text() == "mine\n" and not (dest / "out/bin/tool").exists()
    wks("artifacts", "--force", dest)
    assert (dest / "out/a.txt").read_text() == "one\n"

    trap, elsewhere = tmp_path / "trap", tmp_path / "elsewhere"
    trap.mkdir()
    elsewhere.mkdir()
    (trap / "out").symlink_to(elsewhere)
    assert "symlink" in wks("artifacts", "--force", trap, status=1).err
    assert not list(elsewhere.iterdir())
