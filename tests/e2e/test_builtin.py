"""A repo with no recipe gets a built-in one, its dependencies, and the version that it pins."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest
from support.wks import IMAGE_TIMEOUT, network_env

NAMES = ["base", "node", "python", "go", "rust", "c", "browser"]
RECIPE = ".devcontainer/devcontainer.json"
only_ns = pytest.mark.tiers("ns")
slow = pytest.mark.slow


def shown(cli, repo, *flags) -> dict:
    return cli("recipe", "show", "--json", *flags, cwd=repo).json()


def sh(wks, script, *flags, **options):
    """A run that may have to build its image."""
    return wks.sh(script, *flags, env=network_env(), timeout=IMAGE_TIMEOUT, **options)


@pytest.mark.parametrize(
    "files, name",
    [
        (["Makefile"], "base"),
        (["package.json", "requirements.txt"], "node"),
        (["setup.py", "package.json"], "python"),
        (["requirements.txt"], "python"),
        (["go.mod", "package.json"], "go"),
        (["Cargo.toml"], "rust"),
        (["CMakeLists.txt"], "c"),
        (["karma.conf.js", "package.json"], "browser"),
    ],
)
def test_the_repos_files_decide(cli, repo, files, name):
    repo.commit(dict.fromkeys(files, "{}"))
    assert shown(cli, repo)["builtin"] == name
    written = cli("init", "--json", cwd=repo).json()
    reason = None if name == "base" else files[0]
    assert written == {"file": str(repo / RECIPE), "recipe": name, "reason": reason}


@pytest.mark.parametrize("name", NAMES)
def test_the_written_file_behaves_the_same_and_asks_nothing(cli, repo, name):
    repo.commit({"go.mod": "module m\n"})
    before = shown(cli, repo, "--recipe", name)
    del before["settings"]["recipe"]
    assert RECIPE in cli("init", "--recipe", name, cwd=repo).err
    after = shown(cli, repo)
    assert cli("trust", "--json", cwd=repo).json()["granted"]
    differing = {key for key in before | after if before.get(key) != after.get(key)}
    assert differing <= {"file", "requests"}, [(before.get(key), after.get(key)) for key in differing]


@pytest.mark.parametrize("path", [RECIPE, ".devcontainer.json", ".devcontainer/a/devcontainer.json"])
def test_init_never_overwrites(cli, repo, path):
    repo.write(path, "mine")
    before = repo.files()
    assert path in cli("init", cwd=repo, status=1).err
    assert repo.files() == before


def test_init_refuses_an_unknown_name_and_a_link(cli, repo, tmp_path):
    assert ", ".join(NAMES) in cli("init", "--recipe", "nod", cwd=repo, status=2).err
    (tmp_path / "elsewhere").mkdir()
    (repo / ".devcontainer").symlink_to(tmp_path / "elsewhere")
    cli("init", cwd=repo, status=1)
    assert not list((tmp_path / "elsewhere").iterdir())


def monorepo(repo, link="*", **top):
    """Two workspaces: one uses the other, which uses a package from the registry."""
    manifests = {
        ".": {"name": "top", "private": True, "workspaces": ["packages/*"], **top},
        "packages/lib": {"name": "lib", "version": "1.0.0", "dependencies": {"leaf": "1.0.0"}},
        "packages/app": {
            "name": "app",
            "version": "1.0.0",
            "dependencies": {"lib": link},
            "scripts": {"test": "node test.js"},
        },
    }
    repo.commit(
        {f"{folder}/package.json": json.dumps(manifest) for folder, manifest in manifests.items()}
        | {
            "packages/lib/index.js": "module.exports = require('leaf')",
            "packages/app/test.js": "console.log('passed with', require('lib'))",
            ".gitignore": "node_modules\n.yarn\n.pnp.*\n",
        }
    )


@slow
@only_ns
def test_an_npm_monorepo_passes_its_tests_with_no_question(net, repo, env):
    net.servers.add_npm("leaf", "module.exports = 'leaf'")
    Path(env["HOME"], ".npmrc").write_text(f"registry=http://localhost:{net.servers.http}/npm/\n")
    monorepo(repo)
    first = sh(net.wks, "npm install --package-lock-only >&2; npm test -w app", "--apply")
    assert "passed with leaf" in first.out and "'node' (package.json)" in first.err
    assert repo.status() == "?? package-lock.json"
    repo.commit({".nvmrc": "v20\n"})
    locked = sh(net.wks, "npm test -w app; git status --porcelain")
    assert locked.out.endswith("passed with leaf\n") and ".nvmrc" not in locked.err
    repo.write("packages/lib/package.json", '{"name": "lib", "dependencies": {"absent": "1"}}')
    repo.write("package-lock.json", repo.read("package-lock.json") + "\n")
    assert "--recipe base" in sh(net.wks, "true", status=125).err


@slow
@only_ns
@pytest.mark.parametrize(
    "pin, lockfile, link",
    [
        ("pnpm@10.15.0", "pnpm-lock.yaml", "workspace:*"),
        ("yarn@1.22.22", "yarn.lock", "*"),
        ("yarn@4.9.2", "yarn.lock", "workspace:*"),
    ],
)
def test_other_package_managers(wks, repo, env, pin, lockfile, link):
    """They, and the dependency, come from the registry that this machine's npm uses."""
    manager = pin.split("@")[0]
    Path(env["HOME"], ".npmrc").write_text(f"registry={own_npm_registry()}\n")
    monorepo(repo, link, packageManager=f"{pin}+sha512.0")
    library = {"name": "lib", "version": "1.0.0", "dependencies": {"is-number": "7.0.0"}}
    repo.write("packages/lib/package.json", json.dumps(library))
    repo.write("packages/lib/index.js", "module.exports = require('is-number')(5)")
    if manager == "pnpm":
        repo.write("pnpm-workspace.yaml", "packages: ['packages/*']\n")
    repo.commit()
    version, lock = sh(wks, f"{manager} install >&2; {manager} --version; cat {lockfile}").out.split("\n", 1)
    assert pin == f"{manager}@{version}"
    repo.write(lockfile, lock)
    manifest = json.loads(repo.read("package.json"))
    del manifest["packageManager"]
    repo.commit({"package.json": json.dumps(manifest)})
    assert "passed with true" in sh(wks, f"cd packages/app; {manager} run test").out


def own_npm_registry() -> str:
    done = subprocess.run(["npm", "config", "get", "registry"], capture_output=True, text=True, check=True)
    return done.stdout.strip()


@slow
@only_ns
def test_a_pin_is_named_and_the_hosts_match_is_used(wks, repo, env):
    repo.commit({"package.json": "{}", ".nvmrc": "97\n"})
    missing = sh(wks, "node --version")
    assert ".nvmrc asks for node 97, and the image has 20.19" in missing.err
    assert missing.out.startswith("v20.19.")
    node = Path(env["HOME"], ".nvm/versions/node/v98.1.0/bin/node")
    node.parent.mkdir(parents=True)
    source = b'int puts(const char *); int main(void) { puts("v98.1.0"); }'
    subprocess.run(["cc", "-xc", "-o", node, "-"], input=source, check=True, env={"PATH": os.defpath})
    repo.write(".nvmrc", "v98\r\n")
    wks.configure(setup=["true"])
    found = sh(wks, "node --version")
    assert found.out == "v98.1.0\n" and f"using yours from {node.parent}" in found.err


@slow
@only_ns
def test_python_installs_into_a_venv_outside_the_workspace(wks, repo):
    with zipfile.ZipFile(repo / "leaf-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("leaf.py", "print('installed')")
        wheel.writestr("leaf-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: leaf\nVersion: 1\n")
        wheel.writestr("leaf-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("leaf-1.dist-info/RECORD", "")
    repo.commit({"requirements.txt": "./leaf-1-py3-none-any.whl\n", ".python-version": "2.1\n"})
    result = sh(wks, "python -m leaf; command -v python pip; git status --porcelain; python -V")
    assert result.out.startswith("installed\n/home/dev/.venv/bin/python\n")
    assert "\nPython 3.13." in result.out and "the image has 3.13" in result.err


@slow
@only_ns
@pytest.mark.parametrize(
    "files, script, version",
    [
        (
            {"go.mod": "module m\n\ngo 1.21\ntoolchain go1.21.1\n", "m.go": 'package main\nfunc main() { println("ran") }\n'},
            "go run . 2>&1; go version",
            "1.24",
        ),
        (
            {
                "Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\n',
                "rust-toolchain.toml": '[toolchain]\nchannel = "1.2.0"\n',
                "src/main.rs": 'fn main() { println!("ran") }',
            },
            "cargo run -q --offline; rustc --version",
            "1.85",
        ),
        (
            {
                "CMakeLists.txt": "project(m C)\nadd_executable(m m.c)\n",
                "m.c": '#include <stdio.h>\nint main(void) { puts("ran"); }\n',
            },
            "cmake -GNinja -B /tmp/b >&2; ninja -C /tmp/b >&2; /tmp/b/m",
            None,
        ),
    ],
    ids=["go", "rust", "c"],
)
def test_compilers_build(wks, repo, files, script, version):
    repo.commit(files)
    result = sh(wks, script)
    assert result.out.startswith("ran\n")
    assert not version or (f"{version}." in result.out and f"the image has {version}" in result.err)


@slow
@only_ns
def test_chromium_runs_as_the_ordinary_user(wks, repo):
    repo.write("page.html", "<script>document.write(6 * 7)</script>")
    script = "id -un; node -p 1; chromium --headless --dump-dom file://$PWD/page.html"
    out = sh(wks, script, "--recipe", "browser").out
    assert out.startswith("dev\n1\n") and "<body>42" in out
