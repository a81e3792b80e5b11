"""--tool and the setting `tools`: the host's programs inside, without their settings."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.registry import busybox_layer, musl_layer

pytestmark = pytest.mark.tiers("ns")

LIBRARY = 'const char *greeting(void) { return "%s"; }'
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
const char *greeting(void);
int main(void) {
    char self[4096] = "";
    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0) return 1;
    printf("%s\n%s\n%s\n", greeting(), self, getenv("LD_LIBRARY_PATH") ? "leak" : "clean");
}
"""
SECRET = "made-up-secret-of-the-tools"


def compile_c(source: str, out: Path, *flags: str, compiler: str = "gcc") -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([compiler, "-xc", "-", "-xnone", "-o", out, *flags], input=source, text=True, check=True)


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)
    return path


def on_path(wks, *folders: Path) -> dict[str, str]:
    return {"PATH": ":".join((*map(str, folders), wks.env["PATH"]))}


def dynamic_program(prefix: Path, name: str, compiler: str = "gcc") -> None:
    lib = prefix / "lib"
    compile_c(LIBRARY % name, lib / f"lib{name}.so", "-shared", "-fPIC", compiler=compiler)
    compile_c(PROGRAM, prefix / "bin" / name, f"-L{lib}", f"-l{name}", f"-Wl,-rpath,{lib}", compiler=compiler)


def use_musl_image(wks, repo, registry) -> None:
    image = registry.push_image("tools-musl", [busybox_layer(), musl_layer()], {"User": "dev"})
    repo.write(".devcontainer.json", json.dumps({"image": image}))
    wks("trust", "--yes")


@pytest.mark.tiers("ns", "emulated", "kvm")
@pytest.mark.slow_when_emulated
@pytest.mark.parametrize("libc", ["glibc", "musl"])
def test_programs_run_whatever_the_images_c_library(wks, repo, tmp_path, registry, libc):
    dynamic_program(tmp_path, "linked")
    dynamic_program(tmp_path, "muslish", "musl-gcc")
    compile_c(PROGRAM + LIBRARY % "alone", tmp_path / "bin/alone", "-static")
    write(tmp_path / "bin/script", '#!/usr/bin/env bash\nwords=(a b); echo "${#words[@]} $1"\n')
    write(tmp_path / "bin/neighbour", SECRET)
    if libc == "musl":
        use_musl_image(wks, repo, registry)
    wks.configure(tools=["linked", "alone", "muslish"])
    script = f"linked; alone; muslish; script words; ! grep -r {SECRET} /opt/wks"
    out = wks.sh(script, "--tool", tmp_path / "bin/script", env=on_path(wks, tmp_path / "bin")).out
    expected = [f"{name}\n/opt/wks/tools/host{tmp_path}/bin/{name}\nclean\n" for name in ("linked", "alone", "muslish")]
    assert out == "".join(expected) + "2 words\n"


def test_a_tools_own_library_beats_the_images_of_the_same_name(wks, tmp_path):
    compile_c(LIBRARY % "own", tmp_path / "lib/libz.so.1", "-shared", "-fPIC", "-Wl,-soname,libz.so.1")
    compile_c(PROGRAM, tmp_path / "bin/rival", f"{tmp_path}/lib/libz.so.1", f"-Wl,-rpath,{tmp_path}/lib")
    dynamic_program(tmp_path, "plain")
    wks.configure(tools=[f"{tmp_path}/bin/rival", f"{tmp_path}/bin/plain"])
    assert wks.sh("rival | sed -n 1p; plain | sed -n 1p; git log --format=tformat:ok").out == "own\nplain\nok\n"


def test_a_changed_program_gets_a_new_template(wks, tmp_path):
    for word in ("one", "two"):
        tool = write(tmp_path / "say", f"#!/bin/sh\necho {word}\n")
        os.utime(tool, (1, 1))
        assert wks("run", "--tool", tool, "say").out == f"{word}\n"
    before = wks.templates()
    wks("run", "--tool", tool, "say")
    assert wks.templates() == before


def test_a_package_brings_what_it_depends_on_and_no_settings(wks, tmp_path):
    modules = tmp_path / "prefix/node_modules"
    manifest = {"dependencies": {"hoisted": "1", "../..": "1"}, "optionalDependencies": {"absent": "1"}}
    write(modules / "@made/cli/package.json", json.dumps(manifest))
    write(modules / "@made/cli/bin/cli", '#!/bin/bash\ncd "$(dirname "$(realpath "$0")")/../../.."; cat */word\n')
    write(modules / "hoisted/package.json", '{"dependencies": {"deeper": "1", "@made/cli": "1"}}')
    write(modules / "deeper/word", "deep\n")
    for name in ("@made/cli/.npmrc", "@made/cli/.env", "hoisted/.env.local", "unrelated/word", "../.npmrc", "../key"):
        write(modules / name, SECRET)
    (modules / "hoisted/key").symlink_to(tmp_path / "prefix/key")
    (modules / ".bin").mkdir()
    (modules / ".bin/cli").symlink_to("../@made/cli/bin/cli")
    ran = wks.sh(f"cli; ! grep -rs {SECRET} /opt/wks", "--tool", "cli", env=on_path(wks, modules / ".bin"))
    assert ran.out == "deep\n"


def test_a_shim_is_resolved_once_for_each_pin(wks, repo, tmp_path):
    root, asked = tmp_path / "pyenv", tmp_path / "asked"
    write(root / "shims/say", "#!/bin/sh\necho shim\n")
    write(root / "bin/pyenv", f'#!/bin/sh\necho >>{asked}; echo "{root}/versions/$(cat .python-version)/bin/$2"\n')
    for version in "12":
        write(root / f"versions/{version}/bin/say", f"#!/bin/sh\necho {version}\n")
    env = on_path(wks, root / "shims") | {"PYENV_ROOT": str(root)}
    for count, version in enumerate("12", 1):
        repo.write(".python-version", version)
        assert wks("run", "--tool", "say", "say", env=env).out == f"{version}\n"
        assert asked.read_text() == "\n" * count


def test_a_rust_sysroot_comes_without_docs_or_credentials(wks, tmp_path):
    home = Path(wks.env["HOME"])
    sysroot = home / ".rustup/toolchains/stable"
    dynamic_program(sysroot, "rustc")
    write(sysroot / "bin/cargo", "#!/bin/sh\necho cargo\n")
    write(sysroot / "lib/rustlib/components", "rustc\n")
    for path in (sysroot / "share/doc/index.html", home / ".cargo/credentials.toml", home / ".cargo/config.toml"):
        write(path, SECRET)
    os.link(write(home / ".cargo/bin/rustup", f'#!/bin/sh\necho "{sysroot}/bin/$2"\n'), home / ".cargo/bin/cargo")
    script = f"cargo; cat $(dirname $(rustc | sed -n 2p))/../lib/rustlib/components; ! grep -r {SECRET} /opt/wks"
    assert wks.sh(script, "--tool", "cargo", env=on_path(wks, home / ".cargo/bin")).out == "cargo\nrustc\n"


def test_refusals_name_the_cause(wks, repo, tmp_path):
    def refusal(tool, **options) -> str:
        return wks("run", "--tool", tool, "true", status=125, **options).err

    assert "no-such-tool is not on your PATH" in refusal("no-such-tool")
    inside = repo.write("bin/mine", "#!/bin/sh\n", 0o755)
    assert "lies in the repo" in refusal(inside)
    assert "not on your PATH" in refusal("mine", env=on_path(wks, inside.parent))
    assert "/no/such/interpreter" in refusal(write(tmp_path / "orphan", "#!/no/such/interpreter\n"))
    write(tmp_path / "text", "words").chmod(0o755)
    assert "neither an x86-64 program nor a script" in refusal(tmp_path / "text")
    loader = repo.write("ld-mine.so", f"#!/bin/sh\ntouch {tmp_path}/ran\n", 0o755)
    compile_c("int main(void) {}", tmp_path / "odd", f"-Wl,--dynamic-linker={loader}")
    assert "no loader installed" in refusal(tmp_path / "odd")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("libc", ["glibc", "musl"])
def test_real_toolchains(wks, repo, registry, libc):
    if libc == "musl":
        use_musl_image(wks, repo, registry)
    repo.write("hello.go", 'package main\nimport "fmt"\nfunc main() { fmt.Println("from go") }\n')
    versions = {
        "go": "go version",
        "python3": "python3 -c 'import json, sqlite3, ssl, sys; print(sys.version, sqlite3.sqlite_version[0])'",
    }
    if shutil.which("npm", path=wks.env["PATH"]):
        versions["node"] = "node --version; npm --version"
    wks.configure(tools=list(versions))
    script = "; ".join(versions.values())
    outside = subprocess.check_output(["sh", "-ec", script], env=wks.env, text=True)
    assert wks.sh(f"{script}; CGO_ENABLED=0 go run hello.go").out == outside + "from go\n"
