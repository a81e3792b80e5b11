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
