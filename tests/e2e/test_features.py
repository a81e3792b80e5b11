"""Features, and packages in images other than the default one."""

import gzip
import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from support import host
from support.network import Network
from support.registry import busybox_layer, debian_layer, digest, entry, folder_layer, layer
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.slow_when_emulated
once = pytest.mark.tiers("ns")


@pytest.fixture
def wks(fresh_wks):
    """Each test builds for itself. Only the kernel comes from the shared cache."""
    kernel = (fresh_wks.home / "cache/images/kernel").resolve()
    images = fresh_wks.own_images(borrow=False)
    if kernel.exists():
        (images / "kernel").symlink_to(kernel)
    return fresh_wks


def write_feature(folder: Path, script: str = "", **members) -> Path:
    """It adds its name to /order."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "devcontainer-feature.json").write_text(json.dumps({"id": folder.name, **members}))
    (folder / "install.sh").write_text(f"#!/bin/sh\nset -e\necho {folder.name} >>/order\n{script}\n")
    return folder


def use(wks, repo, **recipe) -> None:
    repo.write(".devcontainer/devcontainer.json", json.dumps(recipe))
    wks("trust", "--yes")


def test_a_feature_gets_its_options_as_data_and_shapes_the_sandbox(wks, repo, registry, tmp_path):
    hostile = "a 'b' \"c\" $(touch /ran) `touch /ran`\\\nsecond line"
    script = """mkdir -p /opt/tool
        printf %s "$MY_TEXT" >/opt/text
        (unset MY_TEXT; . ./devcontainer-features.env; printf %s "$MY_TEXT" >/opt/sourced)
        echo "$(id -u) $FLAG $VERSION $_FAST $TOOL_HOME $_REMOTE_USER $_REMOTE_USER_HOME $_CONTAINER_USER" >/opt/seen
        printf '#!/bin/sh\\necho tool works\\n' >/opt/tool/tool; chmod +x /opt/tool/tool"""
    folder = write_feature(
        tmp_path / "tool",
        script,
        options={"my-text": {"default": ""}, "flag": {"default": True}, "version": {"default": "1"}},
        containerEnv={"TOOL_HOME": "/opt/tool", "PATH": "${TOOL_HOME}:${PATH}"},
        postCreateCommand="echo hook >/tmp/hook",
    )
    label = {"devcontainer.metadata": json.dumps([{"remoteUser": "dev"}])}
    image = registry.push_image("labelled", [busybox_layer()], {"Labels": label})
    options = {"my-text": hostile, "version": "2", "2fast": False}
    use(wks, repo, image=image, features={registry.push_feature("f/tool:1", folder): options})
    result = wks.sh("cat /opt/seen /tmp/hook; tool; id -un; cmp /opt/text /opt/sourced; [ ! -e /ran ]; cat /opt/text")
    assert result.out == f"0 true 2 false /opt/tool dev /home/dev root\nhook\ntool works\ndev\n{hostile}"


@once
def test_features_of_all_three_sources_are_installed_in_order(wks, repo, registry, servers, tmp_path):
    def push(name, **members):
        return registry.push_feature(f"order/{name}:1", write_feature(tmp_path / name, **members))

    needed = push("needed")
    tarball = servers.www / "files/devcontainer-feature-packed.tgz"
    tarball.write_bytes(gzip.compress(folder_layer(write_feature(tmp_path / "packed", dependsOn={needed: {}}))))
    write_feature(repo / ".devcontainer/local", installsAfter=[f"{registry.host}/order/a", "absent.test/x/y"])
    features = {
        "./local": {},
        push("a", installsAfter=[f"{registry.host}/order/was-b"]): {},
        push("b", legacyIds=["was-b"], dependsOn={needed: {}}): {},
        push("z"): {},
        f"https://localhost:{servers.https}/files/{tarball.name}": {},
    }
    wks.configure(caFile=str(servers.tls.ca))
    first = [f"{registry.host}/order/z"]
    use(wks, repo, image=registry.busybox, features=features, overrideFeatureInstallOrder=first)
    assert wks.sh("cat /order").out.split() == ["z", "needed", "b", "packed", "a", "local"]


@once
def test_only_an_edit_of_the_feature_builds_again(wks, repo, registry):
    folder = write_feature(repo / ".devcontainer/mine", "cat /proc/sys/kernel/random/uuid >/built")
    use(wks, repo, image=registry.busybox, features={"./mine": {}})
    built = wks.sh("cat /built").out
    repo.write(".devcontainer/notes.txt", "unrelated")
    assert wks.sh("cat /built").out == built
    (folder / "install.sh").write_bytes(b"\xef\xbb\xbf#!/bin/sh\r\necho edited >/built\r\n")
    wks("trust", "--yes")
    assert wks.sh("cat /built").out == "edited\n"


@once
def test_the_lock_file_outranks_a_tag_that_has_moved(wks, repo, registry, tmp_path):
    name = registry.push_feature("lock/tool:1", write_feature(tmp_path / "tool", "echo old >/which"))
    accept = "application/vnd.oci.image.manifest.v1+json"
    pinned = registry.request("HEAD", "/v2/lock/tool/manifests/1", Accept=accept).headers["Docker-Content-Digest"]
    registry.push_feature("lock/tool:1", write_feature(tmp_path / "tool", "echo new >/which"))
    repo.write(".devcontainer/devcontainer-lock.json", json.dumps({"features": {name: {"integrity": pinned}}}))
    use(wks, repo, image=registry.busybox, features={name: {}})
    assert wks.sh("cat /which").out == "old\n"
    (repo / ".devcontainer/devcontainer-lock.json").unlink()
    assert wks.sh("cat /which").out == "new\n"


@once
def test_bad_features_are_refused_with_the_cause(wks, repo, registry, servers, tmp_path):
    def refusal(feature: str) -> str:
        use(wks, repo, image=registry.busybox, features={feature: {}})
        return wks.sh("true", status=125).err

    def served(name: str, tar: bytes) -> str:
        (servers.www / "files" / name).write_bytes(tar)
        return f"https://localhost:{servers.https}/files/{name}"

    wks.configure(caFile=str(servers.tls.ca))
    write_feature(repo / ".devcontainer/fails", "echo no such compiler >&2; exit 7")
    assert re.search(r"\./fails: it ended with status 7:\s+no such compiler", refusal("./fails"))
    write_feature(repo / ".devcontainer/hen", dependsOn={"./egg": {}})
    write_feature(repo / ".devcontainer/egg", dependsOn={"./hen": {}})
    assert "cycle" in refusal("./hen")
    (repo / ".devcontainer/away").symlink_to(write_feature(tmp_path / "away"))
    assert "outside the repo" in refusal("./away")
    described = {"devcontainer-feature.json": "{}"}
    assert "no install.sh" in refusal(served("bare.tgz", layer(described)))
    assert "leads out" in refusal(served("out.tgz", layer(described, {"../../etc/passwd": ""})))
    url = served("changed.tgz", layer(described, {"install.sh": "true"}))
    lock = {"features": {url: {"integrity": digest(b"other")}}}
    repo.write(".devcontainer/devcontainer-lock.json", json.dumps(lock))
    assert "not the one in the lock file" in refusal(url)


def test_the_image_keeps_owners_and_links_and_nothing_of_the_builder(wks, repo, registry, servers):
    net = Network(wks, servers, "made-up-token")
    net.add_secret()
    long = "/opt/" + "x" * 150
    script = f"""wget -qO /fetched http://api.test/files/built.txt
        [ -z "$TOKEN" ]
        [ "$(grep -c BEGIN /etc/ssl/certs/ca-certificates.crt)" -gt 0 ]
        mkdir /opt; echo one >{long}; chown 1234:4321 {long}; chmod 4750 {long}
        ln {long} {long}.hard; ln -s {long} /opt/soft
        rm /bin/tar; sleep 1000 >/dev/null 2>&1 &"""
    (servers.www / "files/built.txt").write_text("from outside\n")
    write_feature(repo / ".devcontainer/mine", script)
    bundle = "etc/ssl/certs/ca-certificates.crt"
    image = registry.push_image("bundled", [busybox_layer(), layer(entry(bundle, "# mine\n"))])
    use(wks, repo, image=image, features={"./mine": {}})
    result = wks.sh(f"cat /fetched /opt/soft; stat -c '%u %g %a %h' {long}.hard")
    assert result.out == "from outside\none\n1234 4321 4750 2\n"
    assert net.log(host="api.test", verdict="allow")
    with tarfile.open(max((wks.home / "cache/images").glob("*.tar"), key=os.path.getmtime)) as tar:
        names = tar.getnames()
        assert "./fetched" in names
        assert [name for name in names if "wks" in name or "resolv" in name or name.endswith(".0")] == []
        assert tar.extractfile(f"./{bundle}").read() == b"# mine\n"


@once
def test_packages_in_an_image_with_no_package_manager_are_refused(wks, repo, registry):
    wks.configure(packages=["jq"])
    use(wks, repo, image=registry.busybox)
    assert "no apt-get, apk or dnf with which to install: jq" in wks.sh("true", status=125).err


@once
@pytest.mark.slow
def test_packages_come_through_the_images_own_apt(wks, repo, registry):
    wks.configure(packages=["jq"])
    use(wks, repo, image=registry.debian)
    assert wks.sh("echo [7] | jq .[0]", env=network_env(), timeout=IMAGE_TIMEOUT).out == "7\n"


@once
@pytest.mark.slow
def test_a_host_with_no_apt_pulls_the_default_image(wks, repo, registry, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("git", "newuidmap", "newgidmap", "sh", "apt-config"):  # the last only tells where the mirror is
        (programs / name).symlink_to(shutil.which(name, path=host.SYSTEM_PATH))
    gone = layer({"etc/sudoers.d/.wh.dev": "", ".wh.workspaces": "", "pulled": "pulled\n"})
    wks.configure(defaultImage=registry.push_image("plain", [debian_layer(), gone]), packages=["jq"])
    env = network_env() | {"PATH": str(programs)}
    result = wks.sh("cat /pulled; id -un; sudo id -un; echo [7] | jq .[0]", env=env, timeout=IMAGE_TIMEOUT)
    assert result.out.split() == ["pulled", "dev", "root", "7"]


@once
def test_a_feature_that_depends_on_docker_asks_for_it(wks, repo, registry):
    write_feature(repo / ".devcontainer/whale", dependsOn={"ghcr.io/devcontainers/features/docker-in-docker:2": {}})
    use(wks, repo, image=registry.busybox, features={"./whale": {}})
    assert "needs Docker" in wks.sh("true", status=125).err


@once
def test_a_dependency_on_an_unlisted_private_server_is_not_fetched(wks, repo, registry, servers):
    wks.configure(caFile=str(servers.tls.ca))
    server = f"localhost:{servers.https}"
    for needed in (f"{server}/some/feature:1", f"https://{server}/files/feature.tgz"):
        write_feature(repo / ".devcontainer/needy", dependsOn={needed: {}})
        use(wks, repo, image=registry.busybox, features={"./needy": {}})
        assert f"`wks trust` lists nothing from {server}" in wks.sh("true", status=125).err
