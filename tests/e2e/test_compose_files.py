"""What a Compose recipe may read of the files that git ignores."""

import json

KEY = "made-up-0123456789abcdef"


def test_an_ignored_env_file_needs_include_and_gives_no_secret(cli, repo):
    repo.commit(
        {
            ".gitignore": ".env\n",
            ".devcontainer.json": json.dumps({"dockerComposeFile": "c.yml", "service": "app"}),
            "c.yml": "services:\n  app: {image: i, env_file: .env}\n  db: {image: i, command: $URL}\n",
        }
    )
    repo.write(".env", f"PLAIN=seen-inside\nURL=https://me:{KEY}@api.test\n")
    refused = cli("recipe", "show", "--json", cwd=repo)
    assert "c.yml:2:29: git ignores .env" in refused.json()["unusable"] and "`include`" in refused.out
    assert "seen-inside" not in refused.out + refused.err
    cli.env["MY_KEY"] = KEY
    cli("secret", "add", "TOKEN", "--host", "api.test", "--from-env", "MY_KEY")
    cli.configure(include=[".env"])
    included = cli("recipe", "show", "--json", cwd=repo)
    assert not included.json().get("unusable")
    assert "seen-inside" in included.out and included.out.count("https://me:") == 2
    assert KEY not in included.out + included.err


def test_the_repos_own_include_waits_for_trust(cli, repo):
    recipe = {"dockerComposeFile": "c.yml", "service": "app", "customizations": {"wks": {"include": [".env"]}}}
    service = "services:\n  app: {build: {args: {A: $PLAIN, B: $MINE}}, env_file: .env}\n"
    repo.commit({".gitignore": ".env\n", ".devcontainer.json": json.dumps(recipe), "c.yml": service})
    repo.write(".env", "PLAIN=seen-inside\n")
    cli.env["MINE"] = KEY
    cli("secret", "add", "TOKEN", "--host", "api.test", "--from-env", "MINE")
    before = cli("recipe", "show", "--json", cwd=repo)
    assert "seen-inside" not in before.out + before.err
    assert {"give PLAIN to its image build", "give MINE to its image build"} <= set(before.json()["requests"])
    cli("trust", "--yes", cwd=repo)
    after = cli("recipe", "show", "--json", cwd=repo)
    assert after.json()["args"]["A"] == "seen-inside" and after.json()["args"]["B"]
    assert KEY not in after.out
