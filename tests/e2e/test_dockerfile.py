"""Dockerfiles. Whatever the run's tier, buildah builds them in a VM."""

import json
import secrets

import pytest
from support.registry import MANIFEST, busybox_layer, layer
from support.wks import IMAGE_TIMEOUT, network_env

pytestmark = pytest.mark.tiers("ns")


def use(wks, repo, dockerfile: str, **build) -> None:
    """The comment keeps the shared cache from answering."""
    repo.write(".devcontainer/Dockerfile", f"{dockerfile}\n# {secrets.token_hex(8)}\n")
    recipe = {"build": {"dockerfile": "Dockerfile", "context": "..", **build}}
    repo.write(".devcontainer/devcontainer.json", json.dumps(recipe))
    wks("trust", "--yes")


def run(wks, script: str, **options):
    return wks.sh(script, env=network_env(), timeout=IMAGE_TIMEOUT, **options)


@pytest.mark.slow
def test_buildah_builds_stages_from_the_context(net, wks, repo, registry, servers, tmp_path):
    registry.push_image("extra", [busybox_layer(), layer({"extra": "extra\n"})])
    pinned = registry.request("HEAD", "/v2/extra/manifests/latest", Accept=MANIFEST).headers["Docker-Content-Digest"]
    (servers.www / "files/step.txt").write_text("fetched\n")
    (tmp_path / "outside").write_text("the host's")
    net.add_secret()
    net.configure(include=["app/named.env"])
    repo.commit({".gitignore": ".env\nnamed.env\n", ".dockerignore": "**/*.log\n!app/keep.log\n", "app/a": "a\n"})
    for name in (".env", "named.env", "drop.log", "keep.log"):
        repo.write(f"app/{name}", "text\n")
    (repo / "app/link").symlink_to(tmp_path / "outside")
    dockerfile = f"""\
ARG BASE
ARG PINNED={registry.host}/extra@{pinned}
FROM $PINNED AS pinned
FROM ${{BASE}} AS first
ARG WORD=unset
RUN echo "$WORD" >/word && wget -qO /fetched http://api.test/files/step.txt && [ -z "$TOKEN" ] && \\
    grep -q BEGIN "$SSL_CERT_FILE"
FROM $BASE AS wanted
COPY --from=first /word /fetched /
COPY --from=pinned /extra /extra1
COPY --from={registry.host}/extra@{pinned} /extra /extra2
COPY --link app /app
COPY app/named.env /
ENV COLOUR="dark blue"
LABEL devcontainer.metadata='[{{"containerEnv": {{"LABELLED": "yes"}}}}]'
USER dev
RUN id -un >/home/dev/who
FROM {registry.host}/never-pushed
"""
    use(wks, repo, dockerfile, target="wanted", args={"BASE": registry.busybox, "WORD": "a $b 'c'"})
    script = 'cat /word /fetched /extra? /home/dev/who; id -un; echo "$COLOUR $LABELLED"; ls -A /app; [ ! -e /app/link ]'
    result = run(wks, f'{script}; grep -q BEGIN "$SSL_CERT_FILE"')
    said = ["a $b 'c'", "fetched", "extra", "extra", "dev", "dev", "dark blue yes"]
    assert result.out.splitlines() == [*said, "a", "keep.log", "link", "named.env"]
    assert "app/.env" in result.err and "`include`" in result.err
    assert net.log(host="api.test", verdict="allow")


@pytest.mark.slow
def test_only_an_edit_of_what_it_copies_builds_again(wks, repo, registry):
    repo.write("copied.txt", "one\n")
    use(wks, repo, f"\ufeffFROM {registry.busybox}\r\nCOPY *.txt /\r\nRUN cat /proc/sys/kernel/random/uuid >/built\r")
    first = run(wks, "cat /copied.txt /built").out
    repo.write("README.md", "unrelated")
    assert run(wks, "cat /copied.txt /built").out == first
    repo.write("copied.txt", "two\n")
    assert run(wks, "cat /copied.txt").out == "two\n"


@pytest.mark.slow
def test_a_failed_step_shows_its_output(wks, repo, registry):
    use(wks, repo, f"FROM {registry.busybox}\nRUN echo missing $((6 * 7)) >&2; exit 3")
    assert "missing 42" in run(wks, "true", status=125).err


def test_what_cannot_be_built_is_refused_before_a_builder_starts(wks, repo, registry, tmp_path):
    use(wks, repo, f"FROM {registry.busybox}\nCOPY . /", context=str(tmp_path))
    assert "outside the repo" in wks.sh("true", status=125).err
    use(wks, repo, f"FROM {registry.busybox}\nCOPY . /", context="../.git")
    assert "lies in .git" in wks.sh("true", status=125).err
    use(wks, repo, f"FROM {registry.busybox}", target="nowhere")
    assert "no stage 'nowhere'" in wks.sh("true", status=125).err
    use(wks, repo, "ARG BASE\nFROM $BASE")
    assert "Dockerfile:2: FROM names no image" in wks.sh("true", status=125).err
