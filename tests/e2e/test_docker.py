"""Docker inside a VM. Emulated, a template takes minutes and a container seconds, so tests share them."""

import json
import textwrap

import pytest
from support.registry import MANIFEST, busybox_layer, layer
from support.servers import Nginx
from support.wks import IMAGE_TIMEOUT, network_env

DOCKER = {"customizations": {"wks": {"services": {"docker": {}}}}}
FEATURE = {"features": {"ghcr.io/devcontainers/features/docker-in-docker:2": {}}}
SOCKET = {"mounts": ["source=/var/run/docker.sock,target=/var/run/docker.sock,type=bind"]}

# An image with the sandbox's curl and busybox, and with no authorities at all.
IMPORT = r"""
mkdir -p /tmp/root/bin && cp /wks-docker/bin/busybox /tmp/root/bin/ && cd /tmp/root
for tool in sh cat httpd wget; do ln -s busybox bin/$tool; done
tar -ch /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*') 2>/dev/null | tar -x
tar -c . | docker import - tools
docker run -d --init --name early -p 8000:80 -v "$OLDPWD:/www" tools httpd -f -h /www
"""

COMPOSE = """
services:
  app:
    image: {image}
    volumes: [".:/workspace"]
    depends_on:
      db: {{condition: service_healthy}}
      once: {{condition: service_completed_successfully}}
  db:
    image: {pinned}
    init: true
    command: httpd -f -h /www
    volumes: ["./www:/www"]
    networks: {{default: {{aliases: [database]}}}}
    healthcheck:
      test: wget -qO- http://127.0.0.1/page
      interval: 1h
      start_period: 10m
      start_interval: 2s
  built:
    build: side
    init: true
    command: httpd -f -h /www
  once:
    image: {image}
    command: "true"
  near:
    image: {image}
    init: true
    network_mode: service:app
    command: httpd -f -p 8081 -h /www
    volumes: ["./www:/www"]
"""


def in_vm(test):
    return pytest.mark.slow(pytest.mark.tiers("kvm", "emulated")(test))


def build(wks, repo, recipe, status=0):
    repo.commit({".devcontainer.json": json.dumps(recipe)})
    wks("trust", "--yes")
    return wks("recipe", "build", env=network_env(), timeout=IMAGE_TIMEOUT, status=status)


@pytest.fixture
def docker(net, repo):
    """`net`, where the image `tools` is in the template and the container `early` serves the workspace."""
    net.route("api.test")
    build(net.wks, repo, DOCKER | {"postCreateCommand": IMPORT})
    return net


@in_vm
def test_docker_is_up_for_the_ordinary_user_with_what_the_set_up_started(docker, repo):
    repo.write("new.txt", "written after the template\n")
    result = docker.wks.sh("id -un; docker ps --format '{{.Names}}'; curl -sS localhost:8000/new.txt")
    assert result.out == "dev\nearly\nwritten after the template\n"
    assert docker.wks("show", "--json").json()["start"] == "restored"


@in_vm
def test_containers_obey_the_policy(docker):
    script = "curl -sS http://api.test/allowed; curl -sS -o out -w ' %{http_code}' http://outside.test/; echo made >made"
    result = docker.wks.sh(f'docker run --rm -v "$PWD:/w" -w /w tools sh -c "{script}"')
    assert result.out == "ok 403"
    assert docker.app.paths() == ["GET /allowed"]
    assert docker.log(host="outside.test", verdict="deny")
    assert "+made" in docker.wks("diff").out


@in_vm
def test_build_steps_and_execs_trust_the_proxy(docker, repo):
    docker.add_secret()
    repo.write("image/Dockerfile", "FROM tools\nRUN curl -fsS -w '%{certs}' https://api.test/ >/fetched\n")
    shell = docker.shell()
    issuer = shell.curl("https://api.test/").issuer
    assert "wks" in issuer
    shell("docker build -q -t made image")
    assert issuer in shell("docker run --rm made cat /fetched")
    assert "SSL_CERT_FILE" not in shell("docker inspect made")
    assert shell("docker exec early curl -sS https://api.test/") == "ok"
    shell.end()


@in_vm
def test_compose_up_works_inside(docker, repo):
    services = {
        "web": {"image": "tools", "init": True, "command": "httpd -f -h /w", "volumes": [".:/w"]},
        "client": {"image": "tools", "depends_on": ["web"]},
    }
    repo.write("compose.yaml", json.dumps({"services": services}))
    ask = "curl -sS --retry 20 --retry-connrefused web/README.md http://api.test/"
    result = docker.wks.sh(f"docker compose up -d web; docker compose run -T --rm client {ask}")
    assert result.out == repo.read("README.md") + "ok"


@in_vm
def test_a_pull_inside_obeys_the_policy(docker, registry, tmp_path):
    registry.push_image("pulled", [layer({"file": "text"})])
    front = Nginx(tmp_path / "front")
    front.tls = docker.servers.tls
    docker.configure(routes=docker.settings["routes"] | {"other.test:443": f"127.0.0.1:{front.https}"})
    with front.running(f"location / {{ proxy_pass http://{registry.host}; }}"):
        result = docker.wks.sh("docker pull -q other.test/pulled; ! docker pull outside.test/pulled")
    assert result.out.startswith("other.test/pulled:latest\n")
    assert docker.log(host="outside.test", verdict="deny")


@in_vm
def test_docker_comes_back_with_a_paused_run(docker):
    wks = docker.wks
    wks("run", "--keep", "--name", "kept", "--", "docker", "volume", "create", "mine")
    wks("pause", "kept")
    wks("resume", "kept")
    assert wks("exec", "kept", "--", "docker", "volume", "ls", "-q").out == "mine\n"
    wks("stop", "kept")


@in_vm
@pytest.mark.parametrize("recipe", [FEATURE, SOCKET], ids=["feature", "socket"])
def test_other_ways_to_ask_for_docker_on_a_musl_image(wks, repo, registry, recipe):
    build(wks, repo, {"image": registry.musl, "remoteUser": "dev"} | recipe)
    repo.write("image.tar", busybox_layer())
    assert wks.sh("id -un; docker import image.tar box >/dev/null; docker run --rm box echo hi").out == "dev\nhi\n"


@pytest.mark.parametrize("recipe", [DOCKER, FEATURE, SOCKET], ids=["services", "feature", "socket"])
def test_namespaces_are_refused_with_the_reason(cli, repo, recipe):
    repo.commit({".devcontainer.json": json.dumps(recipe)})
    cli("trust", "--yes", cwd=repo)
    said = cli("run", "--isolation", "ns", "--", "true", cwd=repo, status=125).err
    assert "needs Docker" in said and "--isolation vm" in said


def compose_recipe(repo, text):
    repo.commit({"compose.yaml": text})
    return {"dockerComposeFile": "compose.yaml", "service": "app", "workspaceFolder": "/workspace"}


@in_vm
def test_a_compose_recipe_has_its_services_up_and_named(wks, repo, registry):
    pushed = registry.request("GET", f"/v2/{registry.busybox.partition('/')[2]}/manifests/latest", Accept=MANIFEST)
    pinned = f"{registry.busybox}@{pushed.headers['Docker-Content-Digest']}"
    dockerfile = f"FROM {registry.musl}\nCOPY page /www/\nRUN musl-hello >>/www/page\n"
    repo.commit({"www/page": "db\n", "side/page": "side\n", "side/Dockerfile": dockerfile})
    recipe = compose_recipe(repo, COMPOSE.format(image=registry.busybox, pinned=pinned))
    build(wks, repo, recipe | {"postCreateCommand": "wget -qO /tmp/set-up db/page"})
    script = """
        cat /tmp/set-up
        for at in db database built localhost:8081; do wget -qO- $at/page; done
        httpd -p 9000 -h side
        docker exec "$(docker ps -qf name=-db-)" wget -qO- app:9000/page
        docker exec "$(docker ps -qf name=-near-)" wget -qO- db/page
    """
    assert wks.sh(textwrap.dedent(script)).out == "db\ndb\ndb\nside\nmusl in /\ndb\nside\ndb\n"
    assert wks("show", "--json").json()["start"] == "restored"
    repo.write("side/page", "edited\n")
    assert wks.sh("wget -qO- built/page", timeout=IMAGE_TIMEOUT).out == "edited\nmusl in /\n"


@in_vm
def test_a_build_gets_no_included_file_and_a_first_start_is_awaited(wks, repo, registry):
    start = "[ -e /begun ] || { touch /begun; sleep 20; touch /done; }; [ ! -e /done ] || echo $$STATE >/www/page; exec httpd -f -h /www"
    db = {"build": "side", "init": True, "expose": [80], "command": ["sh", "-c", start]}
    db["env_file"] = "side/private"
    dockerfile = f"FROM {registry.busybox}\nCOPY . /www/\nRUN [ ! -e /www/private ]\n"
    repo.commit({".gitignore": "private\n", "side/Dockerfile": dockerfile})
    repo.write("side/private", "STATE=whole\n")
    wks.configure(include=["side/private"])
    app = {"image": registry.busybox, "volumes": [".:/workspace"]}
    recipe = compose_recipe(repo, json.dumps({"services": {"app": app, "db": db}}))
    build(wks, repo, recipe | {"postCreateCommand": "cp side/private /tmp/seen"})
    assert wks.sh("cat /tmp/seen; wget -qO- db/page").out == "STATE=whole\nwhole\n"


@in_vm
@pytest.mark.parametrize(
    "then, interval, words",
    [("exit 3", "1h", "ended with status 3"), ("sleep 9999", "1s", "is unhealthy")],
    ids=["ends", "unhealthy"],
)
def test_a_failed_service_is_named_with_its_logs(wks, repo, registry, then, interval, words):
    check = {"test": ["CMD", "false"], "interval": interval, "retries": 1}
    db = {"image": registry.busybox, "command": ["sh", "-c", f"echo no such table; {then}"], "healthcheck": check}
    text = json.dumps({"services": {"app": {"image": registry.busybox}, "db": db}})
    said = build(wks, repo, compose_recipe(repo, text), status=1).err
    assert f"the service db {words}" in said and "no such table" in said
