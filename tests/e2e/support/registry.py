"""Debian's docker-registry on loopback, and images for it that are made of this machine's Debian packages.

    def test_reads_a_file(wks, repo, registry):
        image = registry.push_image("mine", [busybox_layer(), layer({"etc/motd": "hello\\n"})], {"User": "dev"})
        repo.write(".devcontainer.json", json.dumps({"image": image}))
"""

import base64
import contextlib
import functools
import gzip
import hashlib
import http.client
import io
import json
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any, Iterator, Mapping, Optional, Sequence, Union
from urllib.parse import urlsplit

from .servers import daemon, free_ports, program
from .wks import image_cache

Blob = Union[bytes, Path]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MUSL_LOADER = "lib/ld-musl-x86_64.so.1"


def entry(name: str, data: Union[str, bytes] = b"", **fields: Any) -> tuple[tarfile.TarInfo, bytes]:
    """A file, or a folder if the name ends in a slash. fields are TarInfo's, or symlink= or hardlink=."""
    info, content = tarfile.TarInfo(name), os.fsencode(data)
    info.size, info.mtime = len(content), 1_600_000_000
    info.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
    info.mode = 0o755 if info.isdir() or content.startswith((b"#!", b"\x7fELF")) else 0o644
    for key, kind in (("symlink", tarfile.SYMTYPE), ("hardlink", tarfile.LNKTYPE)):
        if key in fields:
            info.type, info.linkname = kind, fields.pop(key)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, content


def layer(*parts: Union[Mapping[str, Union[str, bytes]], tuple[tarfile.TarInfo, bytes]]) -> bytes:
    """A tar of entry()s and of {name: content}s, in order."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for part in parts:
            for info, data in [part] if isinstance(part, tuple) else [entry(*item) for item in part.items()]:
                tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


def folder_layer(folder: Path) -> bytes:
    return subprocess.check_output(["tar", "-c", "--sort=name", "--owner=0", "--group=0", "-C", folder, "."])


@functools.cache
def busybox_layer() -> bytes:
    """A static busybox, with the users root and dev (1000), and no git."""
    busybox = program("busybox")
    tools = subprocess.check_output([busybox, "--list"], text=True).split()
    return layer(
        dict.fromkeys(("bin/", "dev/", "etc/", "home/", "proc/", "sys/", "usr/", "usr/bin/", "var/"), ""),
        entry("tmp/", mode=0o1777),
        entry("root/", mode=0o700),
        entry("home/dev/", uid=1000, gid=1000),
        entry("etc/passwd", "root:x:0:0::/root:/bin/sh\ndev:x:1000:1000::/home/dev:/bin/sh\n"),
        entry("etc/group", "root:x:0:\ndev:x:1000:\n"),
        entry("bin/busybox", Path(busybox).read_bytes()),
        entry("usr/bin/env", symlink="/bin/busybox"),
        *(entry(f"bin/{tool}", symlink="busybox") for tool in tools if tool != "busybox"),
    )


@functools.cache
def musl_layer() -> bytes:
    """musl as the only C library, and `musl-hello`, which is linked to it and prints its folder."""
    source = """#include <stdio.h>\n#include <unistd.h>
        int main(void) { char at[4096]; return printf("musl in %s\\n", getcwd(at, sizeof(at))) < 0; }"""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["musl-gcc", "-xc", "-", "-o", f"{folder}/hello"], input=source, text=True, check=True)
        hello = Path(folder, "hello").read_bytes()
    return layer({MUSL_LOADER: Path("/", MUSL_LOADER).read_bytes(), "usr/bin/musl-hello": hello})


def debian_layer() -> Path:
    """The default image, which the fixture `image` builds: the smallest that has both dpkg and git."""
    for tar in sorted(image_cache().glob("*.tar"), key=lambda path: path.stat().st_size):
        with tarfile.open(tar) as opened:
            names = {name.removeprefix("./") for name in opened.getnames()}
        if {"usr/bin/dpkg", "usr/bin/git", "usr/bin/gcc"} <= names:
            return tar
    raise AssertionError("the default image is not in the cache; ask for the fixture `image`")


def opened(blob: Blob) -> Any:
    return open(blob, "rb") if isinstance(blob, Path) else io.BytesIO(blob)


def digest(blob: Blob) -> str:
    state = hashlib.sha256()
    with opened(blob) as stream:
        while chunk := stream.read(1 << 20):
            state.update(chunk)
    return f"sha256:{state.hexdigest()}"


def compressed(tar: bytes, how: str) -> bytes:
    if how == "zstd":
        return subprocess.check_output(["zstd", "-qc"], input=tar)
    return gzip.compress(tar, 1, mtime=0) if how == "gzip" else tar


def split_tag(name: str) -> tuple[str, str]:
    repository, _, tag = name.partition(":")
    return repository, tag or "latest"


class Registry:
    """Each `name` is a repository with an optional tag. `host` is 127.0.0.1:PORT."""

    def __init__(self, folder: Path, port: int, login: Optional[str]):
        self.folder, self.port, self.login = folder, port, login
        self.host = f"127.0.0.1:{port}"

    def request(self, method: str, path: str, body: Any = None, **headers: str) -> http.client.HTTPResponse:
        if self.login:
            headers["Authorization"] = f"Basic {base64.b64encode(self.login.encode()).decode()}"
        with contextlib.closing(http.client.HTTPConnection(self.host, blocksize=1 << 20)) as connection:
            connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
            response = connection.getresponse()
            text = response.read()
        assert response.status < 300, f"{method} {path}: {response.status} {text!r}"
        return response

    def push_blob(self, name: str, blob: Blob, media_type: str) -> dict[str, Any]:
        """Returns its descriptor."""
        hashed, size = digest(blob), blob.stat().st_size if isinstance(blob, Path) else len(blob)
        at = urlsplit(self.request("POST", f"/v2/{split_tag(name)[0]}/blobs/uploads/").headers["Location"])
        with opened(blob) as stream:
            self.request("PUT", f"{at.path}?{at.query}&digest={hashed}", stream, Content_Length=str(size))
        return {"mediaType": media_type, "digest": hashed, "size": size}

    def push_manifest(self, name: str, media_type: str = MANIFEST, **members: Any) -> dict[str, Any]:
        """Returns its descriptor."""
        body = json.dumps({"schemaVersion": 2, "mediaType": media_type, **members}).encode()
        self.request("PUT", "/v2/{}/manifests/{}".format(*split_tag(name)), body, Content_Type=media_type)
        return {"mediaType": media_type, "digest": digest(body), "size": len(body)}

    def push_layers(
        self,
        name: str,
        blobs: Sequence[tuple[Blob, str]],
        diff_ids: Sequence[str],
        config: Optional[Mapping[str, Any]] = None,
        architecture: str = "amd64",
    ) -> dict[str, Any]:
        """Pushes blobs as they are, each with the name of its compression. Returns the manifest's descriptor."""
        whole = {
            "architecture": architecture,
            "os": "linux",
            "config": {"Env": [PATH], **(config or {})},
            "rootfs": {"type": "layers", "diff_ids": list(diff_ids)},
            "history": [{"created_by": "the tests"} for _ in diff_ids],
        }
        return self.push_manifest(
            name,
            config=self.push_blob(name, json.dumps(whole).encode(), CONFIG),
            layers=[self.push_blob(name, blob, f"{LAYER}+{how}".rstrip("+")) for blob, how in blobs],
        )

    def push_image(
        self, name: str, layers: Sequence[Blob], config: Optional[Mapping[str, Any]] = None, how: str = "gzip"
    ) -> str:
        """Returns the reference. config holds Env, User, Labels and so on. A Path is pushed uncompressed."""
        blobs = [(tar, "") if isinstance(tar, Path) else (compressed(tar, how), how) for tar in layers]
        self.push_layers(name, blobs, [digest(tar) for tar in layers], config)
        return f"{self.host}/{name}"

    def push_feature(self, name: str, folder: Path) -> str:
        """Returns the reference."""
        blob = self.push_blob(name, folder_layer(folder), "application/vnd.devcontainers.layer.v1+tar")
        title = {"org.opencontainers.image.title": f"devcontainer-feature-{folder.name}.tgz"}
        self.push_manifest(
            name,
            config=self.push_blob(name, b"{}", "application/vnd.devcontainers"),
            layers=[blob | {"annotations": title}],
        )
        return f"{self.host}/{name}"

    @functools.cached_property
    def busybox(self) -> str:
        return self.push_image("busybox", [busybox_layer()], {"Cmd": ["sh"]})

    @functools.cached_property
    def musl(self) -> str:
        return self.push_image("musl", [busybox_layer(), musl_layer()], {"Cmd": ["sh"]})

    @functools.cached_property
    def debian(self) -> str:
        """Hundreds of megabytes, so for slow tests."""
        return self.push_image("debian", [debian_layer()], {"Cmd": ["bash"]})


@contextlib.contextmanager
def running_registry(
    folder: Path, login: Optional[str] = None, tls: Optional[Mapping[str, str]] = None, **sections: Any
) -> Iterator[Registry]:
    """With a login, USER:PASSWORD, it asks for Basic authentication. sections replace those of its settings."""
    (port,) = free_ports(1)
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": f"127.0.0.1:{port}", "secret": "made-up", "tls": tls or {}},
    }
    if login:
        (folder / "users").write_bytes(subprocess.check_output(["htpasswd", "-nbB", *login.split(":", 1)]))
        settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "users")}}
    (folder / "settings.yml").write_text(json.dumps(settings | sections))
    with open(folder / "log", "w") as log:
        with daemon([program("docker-registry"), "serve", folder / "settings.yml"], port, stderr=log):
            yield Registry(folder, port, login)
