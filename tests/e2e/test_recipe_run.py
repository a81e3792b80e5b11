"""What a devcontainer.json makes of a run: its user, variables, folders, ports and lifecycle."""

import json
import os
import re
import socket

import pytest
from support.network import Shell
from support.registry import busybox_layer, entry, layer
from support.servers import free_ports
from support.wks import IMAGE_TIMEOUT, wrap

pytestmark = pytest.mark.tiers("ns")
EVERY_TIER = pytest.mark.tiers("ns", "emulated", "kvm")


def recipe(repo, **properties):
    repo.write(".devcontainer/devcontainer.json", json.dumps(properties))


def start(wks):
    return wks("show", "--json").json()["start"]


@pytest.fixture(scope="session")
def staffed(registry):
    """Its label names a user with an unusual id, whose profile sets variables."""
    label = [{"remoteUser": "ada", "containerEnv": {"FROM_LABEL": "label"}, "onCreateCommand": "echo label >>~/log"}]
    files = layer(
        entry("etc/passwd", "root:x:0:0::/root:/bin/sh\nada:x:3337:100::/home/ada:/bin/sh\n"),
        entry("etc/group", "root:x:0:\nusers:x:100:\n"),
        entry("home/ada/", uid=3337, gid=100),
        entry("home/ada/.profile", "echo noise\nexport PATH=/from/profile:/bin LOGIN=yes\n", uid=3337, gid=100),
    )
    config = {"Env": ["PATH=/from/image:/bin", "FROM_IMAGE=image"], "Labels": {"devcontainer.metadata": json.dumps(label)}}
    return registry.push_image("staffed", [busybox_layer(), files], config)


@EVERY_TIER
def test_an_images_user_variables_and_commands(wks, repo, staffed):
    recipe(
        repo,
        image=staffed,
        containerEnv={"GIVEN": "a b;$x"},
        remoteEnv={"PATH": "${containerEnv:PATH}:/more", "FROM_IMAGE": None, "HERE": "${containerWorkspaceFolder}"},
        workspaceMount="source=${localWorkspaceFolder},target=/src,type=bind",
        workspaceFolder="/src/web",
        mounts=["source=deps,target=/var/cache/deps,type=volume"],
        onCreateCommand="echo create $GIVEN >>~/log",
        updateContentCommand=["sh", "-c", 'echo "$0" >>~/log', "update $NOT_A_SHELL"],
        # Each waits for the other, so they must run side by side.
        postCreateCommand={
            "one": "touch ~/1; until [ -e ~/2 ]; do sleep 0.1; done",
            "two": "touch ~/2; until [ -e ~/1 ]; do sleep 0.1; done; echo both >>~/log",
        },
        postStartCommand="echo start >>~/log",
        postAttachCommand="echo attach >>~/log",
    )
    repo.commit({"web/index.html": ""})
    assert "wks trust" in wks("run", "--", "true", status=125).err
    wks("trust", "--yes")
    script = 'id -u; id -g; pwd; echo $FROM_LABEL ${FROM_IMAGE-unset} $LOGIN $HERE $PATH; cat ~/log'
    for how in ("built", "restored"):
        assert wks.sh(f"{script}; touch made /var/cache/deps/x").out.splitlines() == [
            *("3337", "100", "/src/web", "label unset yes /src/web /from/profile:/from/image:/bin:/more"),
            *("label", "create a b;$x", "update $NOT_A_SHELL", "both", "start", "attach"),
        ]
        assert start(wks) == how
    wks("apply", "last")
    assert repo.status() == "?? web/made"


def test_the_probe_can_be_turned_off_and_the_file_names_the_user(wks, repo, staffed):
    recipe(repo, image=staffed, userEnvProbe="none")
    wks("trust", "--yes")
    assert wks.sh("echo ${LOGIN-unset} $PATH").out == "unset /from/image:/bin\n"
    recipe(repo, image=staffed, remoteUser="root")
    assert wks.sh("id -u; echo $HOME").out == "0\n/root\n"
    recipe(repo, image=staffed, remoteUser="4242:100", userEnvProbe="none")
    assert wks.sh("id -u; id -g; touch made").out == "4242\n100\n"
    recipe(repo, image=staffed, remoteUser="nobody-here")
    assert "no user 'nobody-here'" in wks("run", "--", "true", status=125).err


@EVERY_TIER
@pytest.mark.slow_when_emulated
def test_the_ids_of_the_user_outside_need_not_match_those_inside(fresh_wks, repo, tmp_path):
    # In a user namespace, the tests' user and its files have these ids.
    wks = wrap(fresh_wks, tmp_path, "unshare --map-user=3337 --map-group=100")
    recipe(repo, remoteUser="dev")
    repo.commit()
    done = wks.sh("touch x; git status --porcelain; id -un; stat -c %U x README.md", "--apply", timeout=IMAGE_TIMEOUT)
    assert done.out.splitlines() == ["?? x", "dev", "dev", "dev"]
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in repo.path.rglob("*")} == {(os.getuid(), os.getgid())}
    assert repo.status() == "?? x"


def test_a_kept_run_comes_back_with_its_recipe(wks, repo, staffed):
    recipe(repo, image=staffed, containerEnv={"GIVEN": "then"}, postStartCommand="echo start >>~/starts")
    wks("trust", "--yes")
    wks.sh("true", "--keep")
    wks("pause")
    recipe(repo, image=staffed, remoteUser="root", containerEnv={"GIVEN": "now"})
    wks("resume")
    assert wks("exec", "last", "--", "sh", "-c", "id -u; echo $GIVEN; cat ~/starts").out == "3337\nthen\nstart\nstart\n"


def test_a_failed_command_is_named_and_stops_those_after_it(wks, repo):
    recipe(repo, onCreateCommand={"good": "true", "bad": "echo the-cause; exit 3"}, postCreateCommand="exit 9")
    err = wks("run", "--", "true", status=125).err
    assert "'bad' of onCreateCommand" in err and "the-cause" in err and "status 3" in err
    recipe(repo, postStartCommand="echo no-start; exit 4")
    result = wks("run", "--", "echo", "ran", status=125)
    assert "postStartCommand failed" in result.err and "no-start" in result.err and result.out == ""


def test_a_warm_sandbox_has_started_and_is_healthy(wks, repo):
    del wks.env["WKS_POOL"]
    wks.env["COLOUR"] = "teal"
    recipe(
        repo,
        containerEnv={"COLOUR": "${localEnv:COLOUR}"},
        postStartCommand="(sleep 1; touch ~/up; exec sleep 999) >/dev/null 2>&1 &",
        postAttachCommand="sleep 998",
        customizations={"wks": {"health": ["test -e ~/up"]}},
    )
    wks("trust", "--yes")
    try:
        wks("pool", "warm")
        assert wks.sh("test -e ~/up; pgrep -cxf 'sleep 99[89]'; echo $COLOUR").out == "2\nteal\n"
        assert start(wks) == "warm"
        assert wks.sh("echo $COLOUR", env={"COLOUR": "rose"}).out == "rose\n"
    finally:
        wks("daemon", "stop")
    assert all(b"teal" not in path.read_bytes() for path in wks.home.glob("state/daemon/*.json"))


def test_a_runs_own_edit_of_the_recipe_grants_nothing(wks, repo, net):
    wish = json.dumps({"initializeCommand": "touch escaped", "customizations": {"wks": {"allow": [net.http]}}})
    shell = net.shell("--keep")
    shell(f"echo '{wish}' >.devcontainer.json")
    assert shell.curl(f"{net.http}/").status == 403
    shell.end()
    wks("apply", "last")
    assert "wks trust" in wks("run", "--", "true", status=125).err
    assert not (repo / "escaped").exists()


def test_initialize_command_runs_on_the_host_once_trusted(wks, repo):
    repo.commit({".gitignore": "ran\n"})
    recipe(repo, initializeCommand="echo once >>ran; echo said")
    wks("run", "--", "true", status=125)
    assert not (repo / "ran").exists()
    wks("trust", "--yes")
    first = wks("run", "--", "true")
    assert first.out == "" and "said" in first.err
    wks("run", "--", "true")
    assert repo.read("ran") == "once\n"


def test_forwarded_ports_are_published_and_move_when_taken(wks, repo, registry):
    (port,) = free_ports(1)
    recipe(repo, image=registry.busybox, forwardPorts=[port], postStartCommand=f"httpd -p {port}")
    wks("trust", "--yes")

    def fetch(at):
        with socket.create_connection(("127.0.0.1", at)) as connection:
            connection.sendall(b"GET /README.md HTTP/1.0\r\n\r\n")
            return connection.makefile("rb").read()

    wks("run", "--detach", "--", "sleep", "999")
    assert fetch(port).endswith(b"hello\n")
    second = wks("run", "--detach", "--", "sleep", "999").err
    moved = int(re.search(r"127\.0\.0\.1:(\d+)", second)[1])
    assert moved != port and fetch(moved).endswith(b"hello\n")


@pytest.mark.slow_when_emulated
@pytest.mark.tiers("emulated", "kvm")
def test_host_requirements_size_the_machine(wks, repo):
    recipe(repo, hostRequirements={"memory": "3gb", "storage": "30gb", "cpus": 64})
    result = wks.sh("awk '/MemTotal/ {print $2}' /proc/meminfo; df --output=size / | tail -1")
    memory, disk = map(int, result.out.split())
    assert memory > 2.7 * 2**20 and disk > 27 * 2**20
    assert "hostRequirements asks for more" in result.err


def test_building_ahead_leaves_its_traffic_to_the_next_run(wks, repo, net):
    net.configure(allow=[net.http])
    recipe(repo, postCreateCommand=f"curl -fsS {net.http}/at-build >~/fetched")
    assert "built" in wks("recipe", "build").err
    assert wks("ls", "--json").json_lines() in ([], [[]])
    wks.sh("test -s ~/fetched")
    assert start(wks) == "restored"
    assert [event["verdict"] for event in net.log(during="set-up")] == ["allow"]
    wks.sh("true")
    assert net.log() == []


def test_included_files_reach_the_set_up_without_their_secrets(wks, repo, net):
    net.add_secret()
    repo.commit({".gitignore": ".env\n"})
    repo.write(".env", f"PLAIN=seen\nOTHER={net.token}\n")
    recipe(repo, postCreateCommand="cp .env ~/at-set-up", customizations={"wks": {"include": [".env"]}})
    wks("trust", "--yes")
    shell = Shell(wks)
    seen = shell("cat ~/at-set-up")
    assert "PLAIN=seen" in seen and net.token not in seen
    assert "PLAIN=seen" in shell("cat .env")
    shell.end()
    wks.sh("true")
    assert start(wks) == "restored"


def test_initialize_command_is_found_from_a_subfolder(wks, repo):
    repo.commit({"prepare": "#!/bin/sh\necho prepared\n", "sub/file": ""})
    (repo / "prepare").chmod(0o755)
    recipe(repo, initializeCommand=["./prepare"])
    wks("trust", "--yes")
    assert "prepared" in wks("run", "--", "true", cwd=repo / "sub").err


def test_initialize_command_runs_again_for_a_missing_compose_file(wks, repo):
    recipe(repo, initializeCommand="echo once >>ran", dockerComposeFile="made.yml", service="app")
    wks("trust", "--yes")
    for _ in range(2):
        wks("run", "--", "true", status=125)
    assert repo.read("ran") == "once\nonce\n"


@pytest.mark.parametrize("remote_env", [{}, {"PATH": "/from/profile:/bin"}])
def test_a_tool_goes_before_what_the_profile_puts_on_the_path(wks, repo, staffed, tmp_path, remote_env):
    (tmp_path / "mine").write_text("#!/bin/sh\necho $PATH\n")
    (tmp_path / "mine").chmod(0o755)
    recipe(repo, image=staffed, remoteEnv=remote_env)
    wks("trust", "--yes")
    assert wks("run", "--tool", tmp_path / "mine", "--", "mine").out.split(":")[1] == "/from/profile"


def test_a_symlink_in_the_repo_cannot_choose_a_tool(wks, repo):
    recipe(repo, customizations={"wks": {"tools": [str(repo / "tool")]}})
    wks("trust", "--yes")
    (repo / "tool").symlink_to("/bin/true")
    assert "a symlink in the repo" in wks("run", "--", "true", status=125).err
