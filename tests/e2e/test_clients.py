"""Everyday programs reach the network from a sandbox with no settings of their own."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support import Repo, Wks
from support.registry import busybox_layer, layer
from support.servers import CA_NAME, program
from support.wks import make_user

pytestmark = pytest.mark.slow_when_emulated

DATA = Path(__file__).parent / "data"
# One list for all the tests, since each new one costs an image.
TOOLS = ["default-jre-headless", "nodejs", "npm", "python3"]


@pytest.fixture(scope="session")
def tools_image(tier, image, tmp_path_factory):
    """An image serves every tier, so it is built in the fastest that works here."""
    folder = tmp_path_factory.mktemp("tools")
    env = make_user(folder / "home")
    repo = Repo(folder / "repo", env).seed()
    builder = Wks(folder / "wks", repo, env, "ns")
    if builder("run", "--", "true", status=None).returncode != 0:
        builder = Wks(folder / "wks", repo, env, tier)
    builder.configure(packages=TOOLS)
    builder.build_image()


@pytest.fixture
def tools(tools_image, net):
    """`net`, with TOOLS in the image."""
    net.configure(packages=TOOLS)
    return net


@pytest.mark.essential
def test_git_clones_and_pushes_with_a_password_that_it_never_has(net, make_repo, repo):
    net.route("git.test")
    net.wks.env["MY_KEY"] = net.token
    net.wks("secret", "add", "TOKEN", "--host", "git.test", "--from-env", "MY_KEY")
    origin = make_repo("origin")
    bare = net.servers.repos / f"{net.wks.tier}.git"
    origin.git("clone", "-q", "--bare", ".", bare)
    big = repo.write("big", random.Random(5).randbytes(5 << 20))
    script = f"""
        git clone -q https://me:$TOKEN@git.test/git/{bare.name} /tmp/clone
        mv big /tmp/clone && cd /tmp/clone && cat README.md
        git -c core.compression=0 add big && git commit -qm big && git -c core.compression=0 push -q"""
    assert net.wks.sh(script, "--secret", "TOKEN").out == "hello\n"
    assert origin.git("-C", bare, "rev-parse", "main:big") == origin.git("hash-object", big)
    pushes = net.log(method="POST", path=f"/git/{bare.name}/git-receive-pack", secret="TOKEN", status=200)
    assert max(event["sent"] for event in pushes) > 5 << 20
    assert net.token not in net.wks("trace", "--json").out


def test_apt_installs_from_a_mirror(net, repo):
    net.servers.add_deb("made-up", "installed\n")
    net.add_secret()
    repo.write("mirror.list", "deb [trusted=yes] https://api.test/apt ./\n")
    script = """
        sudo rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*
        sudo cp mirror.list /etc/apt/sources.list
        sudo apt-get -q update >&2
        sudo apt-get -qy install made-up >&2
        cat /usr/share/made-up"""
    assert net.wks.sh(script).out == "installed\n"
    assert [event for event in net.log(status=200) if event["path"].endswith("/made-up_1_all.deb")]


def test_npm_installs_from_the_users_registry_and_cannot_publish(tools, repo, env):
    tools.servers.add_npm("made-up", "module.exports = 'installed'")
    registry = f"//localhost:{tools.servers.http}/npm/"
    Path(env["HOME"], ".npmrc").write_text(f"registry=http:{registry}\n{registry}:_authToken={tools.token}\n")
    repo.write("package.json", '{"name": "mine", "version": "1.0.0"}')
    shell = tools.shell("--recipe", "base", "--allow", "@npm")
    variables = shell("env")
    assert f"http://{tools.http}/npm" in variables and tools.token not in variables
    shell("npm install made-up")
    assert shell("cat node_modules/made-up/index.js") == "module.exports = 'installed'"
    assert "403" in shell(f"npm publish --//{tools.http}/npm/:_authToken=made-up", status=1)
    shell.end()
    assert "PUT" not in [request.method for request in tools.app.seen]
    assert tools.log(method="PUT", verdict="deny")
    assert tools.log(path="/npm/made-up/-/made-up-1.0.0.tgz", status=200)


def test_node_and_python_trust_the_proxy(tools, repo):
    tools.add_secret()
    tools.route("other.test")
    shutil.copy(DATA / "websocket.py", repo)
    repo.write(
        "fetch.mjs",
        """const headers = { authorization: `Bearer ${process.env.TOKEN}` };
        console.log(await (await fetch("https://api.test/private", { headers })).text());""",
    )
    repo.write(
        "fetch.py",
        "import os, urllib.request as web\n"
        "headers = {'Authorization': 'Bearer ' + os.environ['TOKEN']}\n"
        "print(web.urlopen(web.Request('https://api.test/private', headers=headers)).read().decode())\n",
    )
    shell = tools.shell()
    assert shell("node fetch.mjs") == "welcome\n"
    assert shell("""node -e 'fetch("https://other.test/").then(r => r.text()).then(console.log)'""") == "ok\n"
    shell("python3 -c 'import sys; assert sys.version_info >= (3, 13)'")  # which verifies strictly by default
    assert shell("python3 fetch.py") == "welcome\n"
    assert shell("python3 websocket.py one two") == "101\nONE\nTWO\n"


def test_java_trusts_the_proxy_wherever_it_is_installed(tools, repo):
    tools.add_secret()
    subprocess.run([program("javac"), "--release", "11", "-d", repo, DATA / "Fetch.java"], check=True)
    shutil.copy("/etc/ssl/certs/java/cacerts", repo)
    shell = tools.shell()
    assert shell("java Fetch https://api.test/private").endswith("\nwelcome")
    # As from an archive: a runtime outside the system's folders, with a list of authorities of its own.
    unpacked = """
        cp -rs "$(readlink -f /usr/lib/jvm/default-java)" /tmp/jdk
        for file in bin/java lib/libjli.so lib/server/libjvm.so; do
            cp --remove-destination /usr/lib/jvm/default-java/$file /tmp/jdk/$file
        done
        cp --remove-destination cacerts /tmp/jdk/lib/security/cacerts
        /tmp/jdk/bin/java Fetch https://api.test/private"""
    assert shell(unpacked).endswith("/tmp/jdk\nwelcome")


def test_a_static_go_program_verifies_both_kinds_of_tls(net, repo, env, registry):
    build = {"CGO_ENABLED": "0", "GOPROXY": "off", "GOCACHE": os.environ["WKS_TEST_CACHE"] + "/go"}
    command = [program("go"), "build", "-ldflags=-s", "-o", repo / "fetch", DATA / "fetch.go"]
    subprocess.run(command, env=env | build, check=True)
    net.add_secret()
    net.route("other.test")
    # With no caFile, only the image's own list can make the sandbox trust the server.
    authority = Path(net.settings.pop("caFile"))
    net.configure()
    trusted = layer({"etc/ssl/certs/ca-certificates.crt": authority.read_bytes()})
    repo.write(".devcontainer.json", json.dumps({"image": registry.push_image("trusting", [busybox_layer(), trusted])}))
    net.wks("trust", "--yes")
    script = "./fetch https://api.test/private https://other.test/"
    intercepted, tunnelled = net.wks.sh(script, env={"SSL_CERT_FILE": str(authority)}).out.splitlines()
    assert intercepted.startswith("welcome from ") and CA_NAME not in intercepted
    assert tunnelled == f"ok from {CA_NAME}"
