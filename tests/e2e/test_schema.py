"""The JSON Schemas, against wks's own reading of the same settings."""

import json
import re

import jsonschema
import pytest

from support.wks import prefix

GOOD = [
    {"$schema": "config.schema.json", "// why": 1, "cpus": None, "services": None, "mcp": None},
    {"isolation": " VM", "cpus": 64, "memory": "1.5 GiB", "disk": 2**30},
    {"cpus": "2", "packages": "g++", "exclude": ["..a", "a/**"], "secrets": ["_A1"], "tools": ["node", "/a b/c"]},
    {"cache": ["target", "~/.cache/go-build", ".github"], "repos": ["../library"], "setup": ["a", "a"]},
    {"routes": {"a.test:1": "127.0.0.1:2", "// why": 1, "b.test:1": None}},
    {"routes": ["a.test:1=127.0.0.1:2"]},
    {"services": {"docker": {}, "redis": None, "old": None, "two": {"engine": "redis", "port": 7000, "env": False}}},
    {"services": {"postgres": {"engine": None, "databases": {"a": {"seed": ["a.sql"]}, "b": None}, "hosts": "db"}}},
    {"mcp": {"a": {"command": "./my tools/a", "type": "stdio", "args": None}, "b": None}},
]
ONLY_OWN = [
    {"pool": {"size": 0, "memory": "1G", "idle": "1h30m", "// why": 1}},
    {"pool.size": 2},
    {"retention": {"runs": 3600, "size": "10G"}},
    *({"notify": value} for value in (False, True, "off", "5m", 30)),
    *({"caFile": "~/ca.pem"}, {"kernel": "/boot/k"}, {"mirror": "http://localhost/debian"}),
    *({"recipe": "base"}, {"defaultImage": "debian:13"}),
]
BAD = [
    *({"memroy": "4G"}, {"wks": {}}, {"isolation": "docker"}, {"isolation": True}),
    *({"cpus": value} for value in (0, 65, 1.5, "many", [2])),
    *({"memory": value} for value in (4, "lots", "4X", True)),
    *({"packages": value} for value in (["jq zip"], ["JQ"], ["jq-"], [1], [None], {}, ["jq"] * 1001)),
    *({"exclude": [value]} for value in ("", "../a", "a/..", "!a", "~/a", "a" * 1025)),
    *({"secrets": ["1A"]}, {"tools": ["node -v"]}, {"tools": ["bin/a"]}, {"setup": [" "]}, {"allow": [True]}),
    *({"cache": ["a/*"]}, {"cache": [".git"]}, {"repos": ["https://example.test/a"]}),
    *({"routes": {"a.test:1": 2}}, {"routes": {"a.test:1": "localhost"}}, {"routes": ["a.test:1"]}),
    *({"kernel": "k"}, {"mirror": "ftp://a"}, {"notify": "never"}),
    *({"pool": value} for value in (2, {"size": 17}, {"szie": 1}, {"idle": "soon"}, {"idle": 0})),
    *({"services": value} for value in (["redis"], {"mysql": {}}, {"redis": True}, {"docker": {"port": 2000}})),
    *({"services": {"a": value}} for value in ({"engine": "docker"}, {"engine": None}, {"engine": "redis", "path": "a"})),
    *({"services": {"redis": value}} for value in ({"engine": "postgres"}, {"port": 80}, {"databases": ["a"]})),
    *({"services": {"postgres": {"databases": value}}} for value in ([], ["a", "a"], ["a b"], {"a": {"x": 1}})),
    *({"mcp": {"a": value}} for value in ({}, {"command": None}, {"command": "node a.js"}, {"command": "a", "x": 1})),
    *({"mcp": {"a": {"command": "a"} | more}} for more in ({"args": "b"}, {"env": {"A": "${B}"}}, {"type": "sse"})),
    {"mcp": {"a b": {"command": "a"}}},
]


def installed(file):
    return json.loads((prefix() / f"share/wks/{file}.schema.json").read_text())


@pytest.fixture
def verdicts(cli, repo):
    """Whether wks and the schema take some settings: as the user's own, then as a repo's."""
    own, of_repo = (jsonschema.Draft7Validator(installed(file)) for file in ("config", "devcontainer"))

    def takes():
        result = cli("trust", "--json", cwd=repo, status=None)
        assert result.returncode == 0 or re.search(r"(config|devcontainer)\.json:\d", result.err), result
        return result.returncode == 0

    def judge(settings):
        file = {"name": "any", "customizations": {"vscode": {}, "wks": settings}}
        repo.write(".devcontainer.json", "{}")
        cli.configure(**settings)
        first = takes(), own.is_valid(settings)
        cli.configure()
        repo.write(".devcontainer.json", json.dumps(file))
        return first, (takes(), of_repo.is_valid(file))

    return judge


def test_the_schemas_and_wks_agree(verdicts):
    yes, no = (True, True), (False, False)
    groups = ((GOOD, (yes, yes)), (ONLY_OWN, (yes, no)), (BAD, (no, no)))
    assert [(each, got) for cases, wanted in groups for each in cases if (got := verdicts(each)) != wanted] == []


def test_both_take_the_examples_of_the_manual(verdicts, source_dir):
    blocks = re.findall(r"(?ms)^```\w*\n(.*?)^```", (source_dir / "README.md").read_text())
    for page in source_dir.glob("man/*.[1-8]"):
        blocks += re.findall(r"(?ms)^\.EX\n(.*?)^\.EE", page.read_text())
    known, count = installed("config")["properties"], 0
    for block in blocks:
        text = re.sub(r",(\s*[]}])", r"\1", re.sub(r"(?m)^\s*//.*", "", block)).replace("\\-", "-").strip()
        if not re.match(r'\{?\s*"', text):
            continue
        example = json.loads(text if text[0] == "{" else f"{{{text}}}")
        if settings := example.get("customizations", {}).get("wks") or (example.keys() & known and example):
            assert verdicts(settings)[0] == (True, True), block
            count += 1
    assert count >= 8


@pytest.mark.parametrize("file", ["config", "devcontainer"])
def test_each_is_well_formed_and_describes_every_setting(cli, file):
    def undescribed(shape):
        for name, member in shape.get("properties", {}).items():
            yield from undescribed(member) if member.get("description") else [name]

    schema = cli("schema", file).json()
    assert schema == installed(file)
    jsonschema.Draft7Validator.check_schema(schema)
    assert list(undescribed(schema)) == []
    assert "choose config or devcontainer" in cli("schema", "other", status=2).err
