"""install.sh, with stand-ins for the programs that would change the machine, and `make install`."""

import re
import shutil
import subprocess

import pytest

DEBIAN = "ID=debian\n"
UBUNTU = "ID=ubuntu\nID_LIKE=debian\n"
MINT = 'ID=linuxmint\nID_LIKE="ubuntu debian"\n'
FEDORA = "ID=fedora\n"
REAL_PROGRAMS = "sh env cat grep cut dirname uname nproc mktemp rm mkdir cp ls git".split()


class Machine:
    """A PATH on which each stand-in prints its call as a line that starts with `+`."""

    def __init__(self, folder, source_dir, env):
        self.folder = folder
        self.script = source_dir / "install.sh"
        self.env = env | {"PATH": str(folder / "bin"), "OS_RELEASE": str(folder / "os-release")}
        (folder / "bin").mkdir()
        for name in REAL_PROGRAMS:
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name in ("apt-get", "useradd", "cc"):
            self.stand_in(name)
        self.stand_in("sudo", '"$@"')
        self.stand_in("wks", '[ "$1" != run ] || { git rev-parse --show-toplevel && ls; }')
        self.stand_in(
            "make",
            'for a; do case $a in PREFIX=*) d=$DESTDIR${a#*=}/bin; mkdir -p "$d"; cp "${0%/*}/wks" "$d";; esac; done',
        )
        self.program("id", "echo 1000")
        self.program("getent", "exit 2")
        self.program("dpkg-query", 'case $* in *" git") echo installed ;; *" make") echo config-files ;; esac')

    def program(self, name, body):
        path = self.folder / "bin" / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def stand_in(self, name, body=""):
        self.program(name, f'echo "+{name} $*"\n{body}')

    def install(self, *args, system=DEBIAN, status=0, **variables):
        (self.folder / "os-release").write_text(system)
        done = subprocess.run(
            [self.script, *args],
            cwd=self.folder,
            env=self.env | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        )
        assert done.returncode == status, done.stdout
        return done.stdout


def calls(output, program):
    return [line.split()[1:] for line in output.splitlines() if line.startswith(f"+{program} ")]


def installed(output):
    (call,) = [call for call in calls(output, "apt-get") if "install" in call]
    return call[call.index("--no-install-recommends") + 1 :]


@pytest.fixture
def machine(tmp_path, source_dir, env):
    return Machine(tmp_path, source_dir, env)


def test_names_the_missing_packages_then_installs_them_with_sudo(machine, env):
    output = machine.install()
    packages = installed(output)
    assert {"qemu-system-x86", "make", "libc6-dev"} <= set(packages)
    assert not {"git", "debootstrap", "python3-pytest"} & set(packages)
    assert output.splitlines()[0].endswith(" ".join(packages))
    assert ["apt-get" in call for call in calls(output, "sudo")] == [True, True]
    assert f"PREFIX={env['HOME']}/.local" in calls(output, "make")[0]
    assert f'export PATH="{env["HOME"]}/.local/bin:$PATH"' in output
    assert calls(output, "wks") == [["doctor"]] and output.endswith("+wks doctor\n")


def test_needs_no_sudo_when_nothing_is_missing(machine):
    machine.program("dpkg-query", "echo installed")
    output = machine.install()
    assert calls(output, "sudo") == calls(output, "apt-get") == []
    assert calls(output, "wks") == [["doctor"]]


@pytest.mark.parametrize("system", [UBUNTU, MINT], ids=["ubuntu", "mint"])
def test_ubuntu_gets_debootstrap(machine, system):
    assert "debootstrap" in installed(machine.install(system=system))


def test_a_failed_update_is_survived_but_a_failed_install_is_not(machine):
    machine.stand_in("apt-get", "case $* in *update) exit 100 ;; esac")
    assert calls(machine.install(), "wks") == [["doctor"]]
    machine.stand_in("apt-get", "exit 100")
    output = machine.install(status=1)
    assert "could not install" in output and calls(output, "make") == []


def test_without_sudo_it_gives_the_command_for_root(machine):
    (machine.folder / "bin/sudo").unlink()
    assert re.search(r"As root.*apt-get install .*qemu-system-x86", machine.install(status=1))


def test_other_distributions_get_a_list(machine):
    output = machine.install(system=FEDORA)
    assert "qemu-system-x86" in output and calls(output, "apt-get") == []
    assert calls(output, "wks") == [["doctor"]]
    machine.stand_in("make", "exit 2")
    assert "Install the packages above" in machine.install(system=FEDORA, status=1)


def test_prefix_and_destdir_are_relative_to_the_caller(machine, tmp_path):
    path = f"{machine.env['PATH']}:{tmp_path}/my tools/bin"
    assert "export PATH" not in machine.install(PREFIX="my tools/", PATH=path)
    assert (tmp_path / "my tools/bin/wks").exists()
    machine.install(PREFIX="/usr", DESTDIR="stage")
    assert (tmp_path / "stage/usr/bin/wks").exists()


def test_demo_runs_in_a_repo_that_it_removes(machine, tmp_path):
    (tmp_path / "tmp").mkdir()
    output = machine.install("--demo", TMPDIR=str(tmp_path / "tmp"))
    run, doctor = calls(output, "wks")
    assert (run[:4], doctor) == (["run", "--isolation", "vm", "--"], ["doctor"])
    assert "/demo\nhello.c\n" in output
    assert list((tmp_path / "tmp").iterdir()) == []
    assert output.endswith("run: wks tour\n")


@pytest.mark.parametrize("keys, taken", [("\n", True), ("n\n", False), ("\x04", False)])
def test_on_a_terminal_the_demo_offers_the_tour(machine, cli, keys, taken):
    (machine.folder / "os-release").write_text(DEBIAN)
    terminal = cli.terminal([machine.script, "--demo"], env=machine.env)
    terminal.expect(r"Take the tour\?.*\[Y/n\] ")
    terminal.send(keys)
    assert terminal.wait() == 0
    assert (["tour"] in calls(terminal.output, "wks")) == taken
    assert ("run: wks tour" in terminal.output) != taken


def test_a_failed_demo_fails_after_the_doctor_has_spoken(machine):
    machine.stand_in("wks", '[ "$1" != run ] || exit 125')
    assert machine.install("--demo", status=125).endswith("+wks doctor\n")


def test_the_test_user_is_added_for_root_only(machine):
    output = machine.install("--test")
    assert "python3-pytest" in installed(output)
    assert calls(output, "useradd") == [] and calls(output, "make")[-1][-1] == "test"
    machine.program("id", '[ "$1" = -u ] && echo 0')
    output = machine.install("--test")
    assert calls(output, "useradd") == [["--create-home", "wks-test"]] and calls(output, "sudo") == []


def test_an_unknown_flag_does_nothing(machine):
    output = machine.install("--dmeo", status=2)
    assert output.startswith("usage:") and calls(output, "apt-get") == []


def test_make_install_and_uninstall(cli, source_dir, tmp_path):
    build, root = tmp_path / "build", tmp_path / "staging area"
    build.mkdir()
    shutil.copy(cli.binary, build / "wks")

    def make(target):
        settings = [f"B={build}", f"DESTDIR={root}", "PREFIX=/opt/wks"]
        subprocess.run(["make", "-s", "-o", build / "wks", target, *settings], cwd=source_dir, check=True)
        return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}

    assert make("install") >= {"opt/wks/bin/wks", "opt/wks/share/man/man1/wks.1"}
    assert b"wks" in subprocess.check_output([root / "opt/wks/bin/wks", "--version"], env=cli.env)
    assert make("uninstall") == set()


def test_the_devcontainer_has_the_packages_of_the_build(source_dir):
    wanted = re.search(r'BUILD_PACKAGES="([^"]*)"', (source_dir / "install.sh").read_text())[1].split()
    settings = (source_dir / ".devcontainer/devcontainer.json").read_text()
    assert [name for name in wanted if f'"{name}"' not in settings] == ["gcc", "make"]  # in the default image
