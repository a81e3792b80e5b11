"""`wks net check`, which needs no sandbox and connects to nothing."""

import json
import shutil

import pytest


def check(cli, *words, status=0, **options):
    return cli("net", "check", "--json", *words, status=status, **options).json()


def test_names_the_rule_that_decides(cli):
    assert "--allow a.test" in cli("net", "check", "https://a.test/x", status=1).out
    cli.configure(allow=["GET *.a.test/pub/*"], deny=["x.a.test"], routes={"db.test:5432": "127.0.0.1:15432"})
    assert check(cli, "https://me:made-up@B\u00fccher.A.test./pub/x?y#z") == {
        "verdict": "allow",
        "rule": "GET *.a.test/pub/*",
        "host": "xn--bcher-kva.a.test",
        "port": 443,
        "method": "GET",
        "path": "/pub/x?y",
        "route": None,
        "suggestion": None,
    }
    assert "deny rule 'x.a.test'" in cli("net", "check", "x.a.test/pub/x", "--allow", "x.a.test", status=1).out
    assert check(cli, "y.a.test/pub/..%2fkey", status=1)["rule"] is None
    suggestion = check(cli, "put", "y.a.test/pub/x", status=1)["suggestion"]
    assert check(cli, "put", "y.a.test/pub/x", "--allow", suggestion)["rule"] == "PUT y.a.test/pub/x"
    assert check(cli, "y.a.test:443")["verdict"] == "per-request"
    assert check(cli, "db.test:5432")["route"] == "127.0.0.1:15432"
    assert check(cli, "db.test:5432", "--deny", "localhost", status=1)["rule"] == "localhost"
    assert check(cli, "http://0x7f.1", "--allow", "*", status=1)["host"] == "127.0.0.1"


def test_bad_input_names_its_cause(cli):
    assert "https://" in cli("net", "check", "ftp://a.test", status=2).err
    assert "method" in cli("net", "check", "a.test", "b.test", status=2).err
    assert "'@npm'" in cli("net", "check", "a.test", "--allow", "@nmp", status=2).err
    assert "\x1b" not in cli("net", "check", "a.test/\x1b[2J", status=1).out
    (cli.home / "config.json").write_text('{\n  "allow": ["a.test",\n    "a.*.test"]\n}')
    assert "config.json:3:5: allow:" in cli("net", "check", "a.test", status=1).err
    (cli.home / "config.json").write_text('{ "routes": {\n  "a.test:1": "b.test" } }')
    assert "config.json:2:3: routes: 'b.test' needs a port" in cli("net", "check", "a.test", status=1).err


def test_a_repo_may_deny_but_must_ask_to_allow(cli, fresh_repo):
    asked = {"allow": ["a.test"], "deny": ["b.test"], "routes": {"c.test:1": "127.0.0.1:2"}, "secrets": ["KEY"]}
    fresh_repo.write(".devcontainer.json", json.dumps({"customizations": {"wks": asked}}))
    assert "wks trust" in cli("net", "check", "a.test", cwd=fresh_repo, status=1).err
    check(cli, "c.test:1", cwd=fresh_repo, status=1)
    check(cli, "b.test", "--allow", "*", cwd=fresh_repo, status=1)
    assert len(cli("trust", "--yes", "--json", cwd=fresh_repo).json()["requests"]) == 3
    check(cli, "a.test", cwd=fresh_repo)
    check(cli, "c.test:1", cwd=fresh_repo)


def test_npm_follows_the_user_and_not_the_repo(cli, fresh_repo):
    fresh_repo.write(".npmrc", "registry=http://repo.test\n@a:registry=http://repo.test\n")
    options = {"cwd": fresh_repo, "env": {"npm_config_registry": "http://127.0.0.1:4873", "NPM_CONFIG_REGISTRY": None}}
    assert check(cli, "--allow", "@npm", "http://host.wks.internal:4873/a", **options)["rule"] == "@npm"
    check(cli, "--allow", "@npm", "PUT", "http://host.wks.internal:4873/a", status=1, **options)
    check(cli, "--allow", "@npm", "http://repo.test/a", status=1, **options)


@pytest.mark.skipif(not shutil.which("apt-config"), reason="apt is not installed")
def test_apt_covers_the_security_archive(cli, tmp_path):
    (tmp_path / "sources.list").write_text(
        "deb http://main.test/debian trixie main\n"
        "deb http://main.test/debian trixie-updates main\n"
        "deb http://fixes.test/security trixie-security main\n"
        "deb http://vendor.test/apt stable main\n"
    )
    (tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path}";\n')
    env = {"APT_CONFIG": str(tmp_path / "apt.conf")}
    cli.configure(allow=["@apt"])
    check(cli, "http://main.test/debian/dists/trixie/InRelease", env=env)
    check(cli, "http://fixes.test/security/pool/a.deb", env=env)
    check(cli, "http://vendor.test/apt/a.deb", env=env, status=1)
