"""`make deb`, from the binary under test."""

import re
import shutil
import subprocess

import pytest

from support import host
from support.wks import network_env, prefix


def output(*argv):
    return subprocess.check_output(argv, text=True)


@pytest.fixture(scope="module")
def deb(source_dir, tmp_path_factory):
    build = tmp_path_factory.mktemp("deb")
    shutil.copy(prefix() / "bin/wks", build)
    subprocess.run(["make", "-s", "-o", build / "wks", "deb", f"B={build}"], cwd=source_dir, check=True, umask=0o077)
    (package,) = build.glob("wks_*_amd64.deb")
    return package


@pytest.mark.tiers("ns")
def test_the_package_is_whole_and_its_wks_runs_a_sandbox(deb, wks, source_dir, tmp_path):
    assert f"wks {output('dpkg-deb', '-f', deb, 'Version')}" == wks("--version").out
    depends = {item.split()[0] for item in output("dpkg-deb", "-f", deb, "Depends").split(",")}
    assert depends >= {"git", "qemu-system-x86", *output(source_dir / "install.sh", "--run-packages").split()}
    for library in ("c6", "sqlite3", "json-c", "archive", "curl", "ssl", "idn2", "yaml", "vterm", "zstd"):
        assert any(name.startswith(f"lib{library}") for name in depends), library
    assert not [name for name in depends if name.endswith("-dev")]
    for line in output("dpkg-deb", "-c", deb).splitlines():
        assert re.match(r"(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--) root/root ", line)

    root = tmp_path / "root"
    output("dpkg-deb", "-x", deb, root)
    for name in (
        *("man/man1/wks.1.gz", "man/man5/wks-config.5.gz", "doc/wks/copyright", "wks/config.schema.json"),
        *("bash-completion/completions/wks", "zsh/vendor-completions/_wks", "fish/vendor_completions.d/wks.fish"),
    ):
        assert (root / "usr/share" / name).stat().st_size
    wks.binary = str(root / "usr/bin/wks")
    assert wks.sh("echo inside; ls", env={"PATH": host.SYSTEM_PATH}).out == "inside\nREADME.md\n"


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_apt_installs_and_removes_it_in_a_clean_debian(deb, wks, repo):
    shutil.copy(deb, repo.path / "wks.deb")
    script = """
        apt='sudo -E DEBIAN_FRONTEND=noninteractive apt-get -qq'
        if command -v wks qemu-system-x86_64; then exit 1; fi
        { $apt update && $apt install -y --no-install-recommends ./wks.deb; } >&2
        wks --version
        wks net check --allow bücher.test https://xn--bcher-kva.test/ >&2
        for library in $(grep -aoE 'lib(archive|curl|ssl|crypto|idn2|yaml-0|vterm|z|zstd)[.]so[.][0-9]+' /usr/bin/wks); do
            /sbin/ldconfig -p | grep -qF "$library" || echo "no $library"
        done
        qemu-system-x86_64 --version >&2
        $apt purge -y wks >&2
        test ! -e /usr/bin/wks && test ! -e /usr/share/wks
    """
    result = wks.sh(script, "--allow", "@apt", env=network_env(), timeout=1500)
    assert result.out == wks("--version").out
