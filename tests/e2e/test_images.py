"""Images from registries and archives. What needs no sandbox goes through oci_driver, which calls the same code."""

import base64
import contextlib
import gzip
import json
import os
import random
import struct
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from support.registry import INDEX, busybox_layer, compressed, digest, entry, layer, running_registry
from support.registry_front import Front, TokenServer
from support.servers import Certificates, CompanyProxy, program, serving
from support.wks import prefix

NOISE = layer({"noise": random.Random(1).randbytes(1_200_000)})
NOISE_BLOB = digest(compressed(NOISE, "gzip"))
BIND_SERVICE = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)
DOCKER_TYPE = "application/vnd.docker.distribution.manifest.{}v2+json"


class Puller:
    def __init__(self, folder, env):
        self.folder, self.cache = folder, folder / "home/cache/images/oci"
        self.env = env | {"WKS_HOME": str(folder / "home"), "DOCKER_CONFIG": str(folder)}

    def __call__(self, *args, status=0, **env):
        argv = [prefix() / "bin/oci_driver", *args]
        done = subprocess.run(argv, env=self.env | env, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    def fails(self, reference, **env):
        return self("flatten", reference, self.folder / "flat.tar", status=1, **env).stderr

    def files(self, reference, *flags, **env):
        self(*flags, "flatten", reference, self.folder / "flat.tar", **env)
        with tarfile.open(self.folder / "flat.tar") as tar:
            return {m.name: m.linkname or tar.extractfile(m).read() for m in tar if not m.isdir()}

    def configure(self, **settings):
        (self.folder / "config.json").write_text("\ufeff" + json.dumps(settings))

    def add_helper(self, user, secret):
        helper = self.folder / "docker-credential-mine"
        answer = json.dumps({"Username": user, "Secret": secret})
        helper.write_text(f"#!/bin/sh\n[ $1 = get ] && cat >{self.folder}/asked && echo '{answer}'\n")
        helper.chmod(0o755)
        self.env["PATH"] += f":{self.folder}"


@pytest.fixture
def pull(tmp_path, env):
    return Puller(tmp_path, env)


@pytest.fixture(scope="module")
def noise(registry):
    return registry.push_image("noise", [NOISE])


@pytest.fixture
def front(noise):
    with contextlib.ExitStack() as stack:
        yield lambda serve: stack.enter_context(serving(Front(serve)))


@pytest.fixture
def twin(registry, noise, tmp_path):
    """Another registry with the same content."""
    storage = {"filesystem": {"rootdirectory": str(registry.folder)}}
    with contextlib.ExitStack() as stack:
        yield lambda *a, **k: stack.enter_context(running_registry(tmp_path / "twin", *a, storage=storage, **k))


def auth(login):
    return {"auth": base64.b64encode(login.encode()).decode()}


def test_basic_authentication(pull, twin):
    host = twin("me:made-up").host
    assert f"docker login {host}" in pull.fails(f"{host}/noise")
    pull.configure(auths={host: auth("me:wrong")})
    assert "refused your credentials" in pull.fails(f"{host}/noise")
    pull.configure(credsStore="absent")
    assert "docker-credential-absent is not on PATH" in pull.fails(f"{host}/noise")
    pull.configure(credsStore="absent", auths={f"https://{host}/v2/": auth("me:made-up")})
    assert "noise" in pull.files(f"{host}/noise")


def test_tokens_and_credential_helpers(pull, registry, twin, tmp_path):
    with serving(TokenServer(tmp_path)) as tokens:
        host = twin(auth={"token": tokens.settings}).host
        public, private = registry.busybox.replace(registry.host, host), f"{host}/noise"
        pull("pull", public)
        assert "asks for credentials" in pull.fails(private)
        pull.configure(auths={host: auth("someone:lapsed")})
        assert pull("--refresh", "pull", public).stderr == ""
        assert "refused your credentials" in pull.fails(private)
        for entry_ in (auth(tokens.LOGIN), {"identitytoken": tokens.IDENTITY}):
            pull.configure(auths={host: entry_})
            assert pull("--refresh", "pull", private).stderr == ""
        pull.configure(credsStore="absent", credHelpers={host: "mine"})
        for user, secret in (tokens.LOGIN.split(":", 1), ("<token>", tokens.IDENTITY)):
            pull.add_helper(user, secret)
            assert pull("--refresh", "pull", private).stderr == ""
        assert (tmp_path / "asked").read_text() == host


def test_a_token_that_lapses_is_renewed(pull, registry, front):
    valid = set()

    def serve(x):
        if x.path.startswith("/token"):
            valid.add(f"Bearer t{len(server.seen)}")
            x.reply(200, b'{"token": "t%d"}' % len(server.seen))
        elif x.headers["Authorization"] in valid:
            valid.clear()
            x.relay(registry.host)
        else:
            x.reply(401, WWW_Authenticate=f'Bearer scope="a,b",realm="http://{server.host}/token"')

    server = front(serve)
    assert "noise" in pull.files(f"{server.host}/noise")
    assert len(server.asked_for("/token")) == 3


@pytest.mark.parametrize("login", [{}, {"identitytoken": "made-up"}], ids=["anonymous", "without-oauth"])
def test_a_token_is_asked_for_as_the_challenge_says(pull, registry, front, login):
    def serve(x):
        if x.command == "POST":
            x.rfile.read(int(x.headers["Content-Length"]))
            x.reply(404)
        elif x.path.startswith("/token"):
            granted = "repository:mirror/noise:pull" in parse_qs(urlsplit(x.path).query)["scope"]
            x.reply(200, b'{"token": "good"}' if granted else b'{"token": "useless"}')
        elif x.headers["Authorization"] == "Bearer good":
            x.relay(registry.host)
        else:
            bearer = f'Bearer realm="http://{server.host}/token",scope="repository:mirror/noise:pull other:x:y"'
            x.reply(401, WWW_Authenticate=f'Basic realm="x", {bearer}')

    server = front(serve)
    pull.configure(auths={server.host: login})
    assert "noise" in pull.files(f"{server.host}/noise")


@pytest.mark.parametrize("busy", ["/v2/", "/token"])
@pytest.mark.parametrize("wait", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"], ids=["seconds", "date"])
def test_a_server_that_asks_for_a_long_pause_is_left_alone(pull, front, busy, wait):
    def serve(x):
        if x.path.startswith(busy):
            x.reply(429, Retry_After=wait)
        else:
            x.reply(401, WWW_Authenticate=f'Bearer realm="http://{server.host}/token"')

    server = front(serve)
    assert "try again later" in pull.fails(f"{server.host}/noise")
    assert len(server.asked_for(busy)) == 1


def test_redirects_carry_no_credentials(pull, registry, front):
    def serve(x):
        if not x.headers["Authorization"]:
            x.reply(401, WWW_Authenticate='Basic realm="x"')
        else:
            x.reply(307, Location=f"http://{storage.host}{x.path}")

    server, storage = front(serve), front(lambda x: x.reply(401, WWW_Authenticate=challenge))
    challenge = f'Bearer realm="http://{storage.host}/token"'
    pull.configure(auths={server.host: auth("me:made-up")})
    pull.fails(f"{server.host}/noise")
    storage.serve = lambda x: x.relay(registry.host)
    assert "noise" in pull.files(f"{server.host}/noise")
    assert storage.asked_for(NOISE_BLOB) and not storage.asked_for("/token")
    assert not any(x.headers["Authorization"] for x in storage.seen)


def test_redirects_that_lead_nowhere(pull, front, tmp_path):
    server = front(lambda x: x.reply(302, Location=x.path))
    assert "redirects more than 10 times" in pull.fails(f"{server.host}/noise")
    server.serve = lambda x: x.reply(302, Location=f"file://{tmp_path}/none")
    assert "is not a plain https URL" in pull.fails(f"{server.host}/noise")


def test_https_through_the_users_proxy(pull, twin, tmp_path):
    made = Certificates(tmp_path)
    secure = twin(tls={"certificate": str(made.certificate), "key": str(made.key)})
    assert "caFile" in pull.fails(f"{secure.host}/noise")
    assert "noise" in pull.files(f"{secure.host}/noise", SSL_CERT_FILE=str(made.ca))
    with serving(CompanyProxy(secure.port)) as proxy:
        through = "http://{}:{}".format(*proxy.server_address)
        pull("pull", "api.test/noise", https_proxy=through, SSL_CERT_FILE=str(made.ca))
        assert proxy.asked == ["CONNECT api.test:443"]


def test_nested_indexes(pull, registry):
    def member(text, architecture, **platform):
        tar = layer({"which": text})
        pushed = registry.push_layers("multi:part", [(tar, "")], [digest(tar)], architecture=architecture)
        return pushed | {"platform": {"os": "linux", "architecture": architecture, **platform}}

    arm, newer, plain = member("arm", "arm64"), member("v3", "amd64", variant="v3"), member("plain", "amd64")
    foreign = registry.push_manifest("multi:arm", INDEX, manifests=[arm, member("", "unknown", os="unknown")])
    inner = registry.push_manifest("multi:inner", DOCKER_TYPE.format("list."), manifests=[arm, newer, plain])
    outer = registry.push_manifest("multi", INDEX, manifests=[foreign, inner])
    assert pull.files(f"{registry.host}/multi") == {"which": b"plain"}
    assert pull.files(f"{registry.host}/multi:arm@{outer['digest']}") == {"which": b"plain"}
    assert "it is for linux/arm64, and this machine needs linux/amd64" in pull.fails(f"{registry.host}/multi:arm")
    assert "check the name and the tag" in pull.fails(f"{registry.host}/multi:none")


@pytest.mark.parametrize("how", ["gzip", "zstd"])
def test_a_layer_in_several_members(pull, registry, how):
    blob = compressed(NOISE[:1000], how) + compressed(NOISE[1000:], how)
    registry.push_layers(how, [(compressed(b"", how), how), (blob, how)], [digest(b""), digest(NOISE)])
    assert len(pull.files(f"{registry.host}/{how}")["noise"]) == 1_200_000


def test_digests_are_verified(pull, registry, front):
    def spoil(part, change):
        return front(lambda x: x.relay(registry.host, change=change if part in x.path else bytes)).host

    assert "does not match that digest" in pull.fails(spoil(NOISE_BLOB, lambda b: b[::-1]) + "/noise")
    assert "more than the manifest's size" in pull.fails(spoil(NOISE_BLOB, lambda b: b * 2) + "/noise")
    assert not list(pull.cache.glob(NOISE_BLOB.removeprefix("sha256:") + "*"))
    lying = registry.push_layers("lying", [(NOISE, "")], [digest(b"other")])["digest"]
    assert "does not match that digest" in pull.fails(spoil("manifests", lambda b: b + b" ") + f"/lying@{lying}")
    assert "layer 1: its content does not match" in pull.fails(f"{registry.host}/lying")


def test_a_damaged_cache_heals(pull, noise):
    pull("pull", noise)
    (pull.cache / NOISE_BLOB.removeprefix("sha256:")).write_bytes(b"")
    assert "has been removed" in pull.fails(noise)
    assert "noise" in pull.files(noise)


@pytest.mark.parametrize("fields", [("Accept", "Range"), ("Accept",)], ids=["ranges", "no-ranges"])
def test_a_broken_download_is_resumed(pull, registry, front, fields):
    def serve(x):
        tries = len(server.asked_for(NOISE_BLOB)) if NOISE_BLOB in x.path else 0
        x.reply(503) if tries == 2 else x.relay(registry.host, fields, cut_at=100_000 if tries == 1 else None)

    server = front(serve)
    assert "noise" in pull.files(f"{server.host}/noise")
    assert [x.headers["Range"] for x in server.asked_for(NOISE_BLOB)] == [None, *["bytes=100000-"] * 2]


@pytest.mark.parametrize("sound", [True, False])
def test_an_earlier_pull_is_continued(pull, registry, front, sound):
    server = front(lambda x: x.relay(registry.host))
    pull.cache.mkdir(parents=True)
    start = compressed(NOISE, "gzip")[:5000] if sound else bytes(5000)
    (pull.cache / f"{NOISE_BLOB.removeprefix('sha256:')}.part").write_bytes(start)
    assert "noise" in pull.files(f"{server.host}/noise")
    assert [x.headers["Range"] for x in server.asked_for(NOISE_BLOB)] == ["bytes=5000-", None][: 2 - sound]


def test_pulls_at_once_download_once(pull, registry, front):
    server = front(lambda x: x.relay(registry.host))
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: pull("pull", f"{server.host}/noise"), range(4)))
    assert len(server.asked_for(NOISE_BLOB)) == 1


def test_the_cache_works_offline(pull, tmp_path):
    with running_registry(tmp_path / "own") as own:
        name = own.push_image("moving", [layer({"v": "1"})])
        assert "has not been downloaded" in pull("--cached", "pull", name, status=1).stderr
        assert pull.files(name) == {"v": b"1"}
        own.push_image("moving", [layer({"v": "2"})])
        assert pull.files(name) == {"v": b"1"}
        assert pull.files(name, "--refresh") == {"v": b"2"}
    assert pull.files(name) == pull.files(name, "--cached") == {"v": b"2"}
    assert f"using the cached {name}: cannot reach" in pull("--refresh", "pull", name).stderr
    assert "cannot reach 127.0.0.1" in pull.fails(f"{name}:other")


def test_artifacts(pull, registry, front, tmp_path):
    (tmp_path / "feature").mkdir()
    (tmp_path / "feature/install.sh").write_text("true")
    feature = registry.push_feature("features/one:1", tmp_path / "feature")
    with tarfile.open(pull("fetch", feature).stdout.strip()) as tar:
        assert "./install.sh" in tar.getnames()
    assert "it is not an image" in pull.fails(feature)
    server = front(lambda x: x.reply(200, b"content"))
    for _ in range(2):
        with open(pull("fetch", f"http://{server.host}/f.tgz").stdout.strip()) as file:
            assert file.read() == "content"
    assert len(server.seen) == 1


def skopeo(*args):
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q", "--src-tls-verify=false", *args], check=True)


@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive"])
def test_archives(pull, registry, tmp_path, kind):
    twice, theirs, ours = layer({"a": "1"}), tmp_path / "theirs.tar", tmp_path / "ours.tar"
    name = registry.push_image("saved", [twice, layer({"a": "2", "b": "2"}), twice], {"User": "dev"})
    skopeo(f"docker://{name}", f"{kind}:{theirs}")
    assert pull.files(f"archive:{theirs}") == {"a": b"1", "b": b"2"}
    theirs.write_bytes(gzip.compress(theirs.read_bytes()))
    assert json.loads(pull("pull", f"archive:{theirs}").stdout)["User"] == "dev"
    pull("save", registry.push_image("saved:zstd", [twice, NOISE, twice], how="zstd"), ours)
    skopeo(f"{kind}:{ours}:saved/image:1", f"dir:{tmp_path}/copied")
    theirs.write_bytes(twice)
    assert "neither index.json nor manifest.json" in pull.fails(f"archive:{theirs}")


def test_sparse_files_and_bombs(pull, registry, tmp_path):
    def sparse_image(size):
        with open(tmp_path / "holes", "wb") as file:
            file.seek(size - 3)
            file.write(b"end")
        tar = subprocess.check_output(["tar", "-cS", "-C", tmp_path, "holes"])
        return registry.push_image(f"sparse:{size}", [tar])

    assert pull.files(sparse_image(1 << 20)) == {"holes": b"end".rjust(1 << 20, b"\0")}
    assert "out of all proportion" in pull.fails(sparse_image(8 << 30))


def test_gc_removes_blobs(pull, noise, cli):
    images = cli.own_images(borrow=False)
    pull("pull", noise, WKS_HOME=str(cli.home))
    cli("gc")
    pull("--cached", "pull", noise, WKS_HOME=str(cli.home))
    for path in (images / "oci").iterdir():
        os.utime(path, (1, 1), follow_symlinks=False)
    cli.configure(retention={"size": "1M"})
    cli("gc")
    assert not (images / "oci" / NOISE_BLOB.removeprefix("sha256:")).exists()
    cli("gc", "--all")
    assert not list((images / "oci").iterdir())


def use_image(wks, repo, reference):
    repo.write(".devcontainer.json", json.dumps({"image": reference}))
    wks("trust", "--yes")


@pytest.mark.slow_when_emulated
def test_layers_in_a_sandbox(wks, repo, registry, tmp_path):
    capability = {"SCHILY.xattr.security.capability": BIND_SERVICE.decode(), "SCHILY.xattr.com.apple.x": "1"}
    long_name = "t/" + "é" * 120
    lower = layer(
        {"t/gone": "", "t/opaque/old": "", "t/first": "shared", long_name: "long\n"},
        entry("t/second", hardlink="t/first"),
        entry("t/third", hardlink="t/first"),
        entry("t/owned", uid=1234, gid=5678, mode=0o4750),
        entry("t/far", uid=3_000_000, gid=3_000_000),
        entry("t/device", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("t/capable/busybox", Path(program("busybox")).read_bytes(), pax_headers=capability),
        entry("t/noted/", pax_headers={"SCHILY.xattr.user.note": "a\nb"}),
        entry("t/out", symlink=str(tmp_path)),
    )
    upper = layer(
        {"t/opaque/new": "", "t/opaque/.wh..wh..opq": "", "t/.wh.gone": "", "t/.wh.first": ""},
        {"t/out/through": "", f"{'../' * 20}{tmp_path}/up": "", f"{tmp_path}/absolute": ""},
        entry("t/beside", symlink="../../../t/opaque"),
        {"t/beside/linked": ""},
    )
    image = registry.push_image("layers", [busybox_layer(), lower, upper], {"User": "dev"}, how="zstd")
    use_image(wks, repo, image)
    lines = wks.sh(
        f"""cd /t; echo $(ls opaque); cat /{long_name}; test ! -e gone -a ! -e first -a second -ef third
        stat -c '%h %s' second; stat -c '%u %g %a' owned; stat -c %u far
        capable/busybox grep CapEff /proc/self/status; grep CapEff /proc/self/status"""
    ).out.splitlines()
    assert lines[:4] == ["linked new", "long", "2 6", "1234 5678 4750"]
    assert lines[4] == ("65534" if wks.tier == "ns" else "3000000")
    assert [int(line.split()[1], 16) for line in lines[5:7]] == [1 << 10, 0]
    assert not {"through", "up", "absolute"} & set(os.listdir(tmp_path))


@pytest.mark.slow_when_emulated
def test_a_musl_image_without_git_from_an_archive(wks, repo, registry):
    skopeo(f"docker://{registry.musl}", f"docker-archive:{repo / 'image.tar'}")
    repo.write(".gitignore", "image.tar\n")
    use_image(wks, repo, f"archive:{repo / 'image.tar'}")
    result = wks.sh("! command -v git; mkdir new; cd new; musl-hello; echo made >file")
    assert result.out.startswith("musl in /") and result.out.endswith("/new\n")
    assert "+made" in wks("diff").out


@pytest.mark.slow
def test_a_new_folder_of_a_musl_image_can_become_a_repo(wks, repo, registry):
    use_image(wks, repo, registry.musl)
    wks.configure(tools=["git"])
    done = wks.sh("mkdir new; cd new; pwd -P; musl-hello; git init -q; git rev-parse --show-toplevel")
    assert done.out.replace("musl in ", "").split() == ["/workspaces/repo/new"] * 3


@pytest.mark.tiers("ns")
def test_a_run_pulls_with_a_helper_and_then_works_offline(wks, repo, pull, tmp_path):
    with running_registry(tmp_path / "own", "me:made-up") as own:
        use_image(wks, repo, own.push_image("private", [busybox_layer(), layer({"etc/port": own.host})]))
        assert f"docker login {own.host}" in wks.sh("true", status=125).err
        pull.configure(credsStore="mine")
        pull.add_helper("me", "made-up")
        env = {name: pull.env[name] for name in ("PATH", "DOCKER_CONFIG")}
        assert wks.sh("cat /etc/port", env=env).out == own.host
    assert wks.sh("cat /etc/port").out == own.host


@pytest.mark.slow
def test_a_debian_image(wks, repo, registry):
    use_image(wks, repo, registry.debian)
    folder, *files = wks.sh("mkdir new; cd new; pwd -P; git init -q; git -C .. ls-files").out.split()
    assert folder == "/workspaces/repo/new" and "README.md" in files


@pytest.mark.slow
def test_a_helper_that_hangs_is_given_up(pull, tmp_path):
    pull.configure(credsStore="mine")
    pull.add_helper("me", "made-up")
    next(tmp_path.rglob("docker-credential-mine")).write_text("#!/bin/sh\nexec sleep 999\n")
    with running_registry(tmp_path / "own", "me:made-up") as own:
        assert "docker-credential-mine did not answer within 30" in pull.fails(f"{own.host}/private")
