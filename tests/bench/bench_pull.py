"""Pulling and unpacking a 500 MB image, against skopeo and umoci."""

import os
import subprocess
import tarfile
from pathlib import Path
from typing import Iterator

from bench_ns import on_ns
from frame import Bench, Comparison, Sample, case, timed
from support import host
from support.registry import debian_layer, digest, running_registry
from support.wks import prefix

ROUNDS = 3
SIZE = 500 << 20
# As in most images, one layer is much larger than the others.
LAYER_ENDS = (0.15, 0.25, 0.85, 1)


def make_layers(folder: Path) -> list[Path]:
    """The default image's files, and as many of them again under /opt as it takes."""
    layers = [folder / f"{number}.tar" for number in range(len(LAYER_ENDS))]
    with tarfile.open(debian_layer()) as source:
        members = [("", member) for member in source if not member.isdev()]
        members += [("opt/again/", member) for _, member in members if member.isreg()]
        rest, size = iter(members), 0
        for path, end in zip(layers, LAYER_ENDS):
            with tarfile.open(path, "w") as tar:
                for under, member in rest:
                    member.name = under + member.name.removeprefix("./")
                    tar.addfile(member, source.extractfile(member) if member.isreg() else None)
                    if (size := size + member.size) >= end * SIZE:
                        break
    assert size >= SIZE
    return layers


@case
def image(bench: Bench) -> Iterator[Comparison]:
    """Both end with a tree of files and start with no cache. wks also writes the tar that names the image."""
    out, peaks = bench.folder / "out", []
    env = on_ns(bench).env | {"WKS_HOME": str(out / "wks")}

    def clear() -> None:
        host.remove_tree(out)
        out.mkdir()
        os.sync()

    def ours() -> None:
        measure = ["/usr/bin/time", "-f", "%M", "-o", out / "peak"]
        argv = [*measure, prefix() / "bin/oci_driver", "unpack", name, out / "tree"]
        subprocess.run(argv, env=env, stdout=subprocess.DEVNULL, check=True)
        peaks.append(int((out / "peak").read_text()) / 1024)

    def theirs() -> None:
        copy = ["skopeo", "--insecure-policy", "copy", "-q", "--src-tls-verify=false"]
        subprocess.run([*copy, f"docker://{name}", f"oci:{out}/layout:big"], env=env, check=True)
        unpack = ["umoci", "--log=error", "unpack", "--rootless", "--image", f"{out}/layout:big", out / "tree"]
        subprocess.run(unpack, env=env, check=True)

    with running_registry(bench.folder / "registry") as registry:
        layers, name = make_layers(bench.folder), f"{registry.host}/big"
        diff_ids = [digest(path) for path in layers]
        subprocess.run(["gzip", *layers], check=True)
        registry.push_layers("big", [(path.with_suffix(".tar.gz"), "gzip") for path in layers], diff_ids)
        yield Comparison(
            timed("wks: pull, join and import", ours, ROUNDS, warm_ups=0, prepare=clear),
            timed("skopeo copy and umoci unpack", theirs, ROUNDS, warm_ups=0, prepare=clear),
            at_most=1,
        )
    yield Comparison(Sample("wks: peak memory", peaks, "MB"), Sample("the limit", [100], "MB"), at_most=1)
