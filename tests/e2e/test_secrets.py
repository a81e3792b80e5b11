"""A sandbox uses a secret, and never holds it."""

import base64
import errno
import json
import os
import re
from pathlib import Path

import pytest
from support import processes
from support.network import Network
from support.servers import CA_NAME

pytestmark = pytest.mark.slow_when_emulated

BEARER = '-H "Authorization: Bearer $TOKEN"'
PRIVATE = f"{BEARER} https://api.test/private"
PIECE = 16 << 20


def pieces(fd, start, end):
    """They overlap, so that no value is missed at a cut."""
    for offset in range(start, end, PIECE):
        yield os.pread(fd, min(PIECE + 256, end - offset), offset)


def contents(path):
    """A file's bytes, without its holes."""
    with open(path, "rb") as file:
        fd, end = file.fileno(), 0
        while True:
            try:
                start = os.lseek(fd, end, os.SEEK_DATA)
            except OSError as error:
                assert error.errno == errno.ENXIO
                return
            end = os.lseek(fd, start, os.SEEK_HOLE)
            yield from pieces(fd, start, end)


def holds(parts, values):
    return any(value in part for part in parts for value in values)


def files_holding(top, *values):
    paths = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    readable = (p for p in paths if not p.is_symlink() and p.is_file() and os.access(p, os.R_OK))
    return [str(path.relative_to(top)) for path in readable if holds(contents(path), values)]


def guest_ram():
    """A clone's changes to its RAM file are private to QEMU, so they are read from that process."""
    (qemu,) = [process for process in processes() if process.is_qemu]
    maps = Path(f"/proc/{qemu.pid}/maps").read_text()
    with open(f"/proc/{qemu.pid}/mem", "rb") as memory:
        for start, end in re.findall(r"^(\w+)-(\w+) rw.*/ram$", maps, re.M):
            yield from pieces(memory.fileno(), int(start, 16), int(end, 16))


@pytest.mark.essential
def test_the_value_goes_only_to_its_own_host(net):
    net.add_secret()
    net.route("other.test")
    shell = net.shell()
    placeholder = shell('printf %s "$TOKEN"')
    assert placeholder and net.token not in placeholder
    reply = shell.curl(PRIVATE)
    assert reply.body == "welcome" and reply.issuer and CA_NAME not in reply.issuer

    shell.curl('-u "me:$TOKEN" -H "X-Key: $TOKEN" -d "$TOKEN" "https://api.test/forms?key=$TOKEN"')
    sent = net.app.seen[-1]
    assert sent.headers["authorization"] == "Basic " + base64.b64encode(f"me:{net.token}".encode()).decode()
    assert sent.headers["x-key"] == net.token
    assert sent.body.decode() == placeholder and net.token not in sent.path

    assert shell.curl(f"{BEARER} http://other.test/private").status == 401
    assert net.app.seen[-1].headers["authorization"] == f"Bearer {placeholder}"
    assert shell.curl(f"{BEARER} https://api.test/redirect?to=http://other.test/next").status == 302
    assert "GET /next" not in net.app.paths()
    shell.end()
    assert net.log(host="api.test", path="/private", secret="TOKEN", status=200)
    assert [event.get("secret") for event in net.log(host="other.test")] == [None]


def test_a_placeholder_is_worthless_in_another_run(net):
    net.add_secret()
    net.configure(secrets=[])
    holder = net.shell("--secret", "TOKEN")
    placeholder = holder('printf %s "$TOKEN"')
    other = net.shell()
    assert other("echo ${TOKEN-unset} ${MY_KEY-unset}") == "unset unset\n"
    assert other.curl(f"-k -H 'Authorization: Bearer {placeholder}' https://api.test/private").status == 401
    assert holder.curl(PRIVATE).status == 200


def test_the_value_needs_a_verified_server_and_an_allowed_host(net):
    net.wks.env["MY_KEY"] = net.token
    net.wks("secret", "add", "TOKEN", "--host", "host.wks.internal", "--from-env", "MY_KEY")
    net.configure(caFile=None)
    shell = net.shell("--secret", "TOKEN")
    assert shell.curl(f"{BEARER} https://{net.https}/denied").status == 403
    net.wks("net", "allow", "host.wks.internal")
    unverified = shell.curl(f"{BEARER} https://{net.https}/unverified")
    assert unverified.status == 502 and "certificate" in unverified.body, unverified
    assert net.app.seen == []
    assert shell.curl(f"{BEARER} http://{net.http}/private").status in (401, 403)
    assert net.token not in repr(net.app.seen)


def test_a_value_that_comes_back_is_masked(net):
    net.add_secret()
    shell = net.shell()
    for form in ("plain", "split", "gzip"):
        reply = shell.curl(f"-i --compressed {BEARER} https://api.test/leak?form={form}")
        assert reply.status == 200 and net.token not in reply.body, reply
        assert re.search(f"<.{{{len(net.token)}}}>$", reply.body), reply


def test_sources_are_read_at_each_run_and_again_when_refused(net, tmp_path):
    net.add_secret()
    for name in ("file", "command"):
        (tmp_path / name).write_text(f"made-up-from-a-{name}\n")
    net.wks("secret", "add", "FILED", "--host", "api.test", "--from-file", tmp_path / "file")
    net.wks("secret", "add", "ASKED", "--host", "api.test", "--from-command", f"cat {tmp_path}/command")
    listing = net.wks("secret", "ls").out
    assert all(word in listing for word in ("TOKEN", "FILED", "ASKED", "api.test", "MY_KEY"))

    shell = net.shell("--secret", "FILED", "--secret", "ASKED", env={"MY_KEY": "made-up-for-this-run"})
    shell.curl('-H "X-Keys: $TOKEN $FILED $ASKED" https://api.test/')
    assert net.app.seen[-1].headers["x-keys"] == "made-up-for-this-run made-up-from-a-file made-up-from-a-command"

    (tmp_path / "command").write_text(net.token)
    ask = 'curl -fs -H "Authorization: Bearer $ASKED" https://api.test/private'
    assert shell(f"for try in $(seq 20); do {ask} && exit; sleep 0.5; done; false") == "welcome"
    shell.end()

    assert "MY_KEY" in net.wks("run", "--", "true", env={"MY_KEY": None}, status=125).err
    assert "wks secret add" in net.wks("run", "--secret", "NO_SUCH", "--", "true", status=125).err


def test_revoke_holds_from_the_next_request(net):
    net.add_secret()
    shell = net.shell()
    assert shell.curl(PRIVATE).status == 200
    net.wks("secret", "revoke", "TOKEN")
    refused = shell.curl(PRIVATE)
    assert refused.status == 403 and "revoked" in refused.body, refused
    assert len(net.app.seen) == 1


def test_an_included_dotenv_holds_placeholders(net, repo):
    net.add_secret()
    repo.commit({".gitignore": ".env\n"})
    text = f'PORT=3000\nTOKEN="{net.token}"\nDATABASE_PASSWORD=made-up-and-unbound\n'
    repo.write(".env", text)
    shell = net.shell("--include", ".env")
    inside = shell("cat .env")
    assert net.token not in inside and "PORT=3000\n" in inside
    assert shell(f"unset TOKEN; . ./.env; curl -sS {PRIVATE}") == "welcome"
    warning = shell.end().err
    assert "DATABASE_PASSWORD" in warning and "made-up" not in warning
    assert repo.read(".env") == text and net.wks("diff").out == ""


def test_keys_on_their_way_out_are_blocked(net, repo):
    net.route("api.test")
    repo.write("server.key", net.servers.tls.key.read_bytes())
    token = "ghp_" + "madeUp0123" * 3 + "456789"
    shell = net.shell()
    key = shell.curl("--data-binary @server.key http://api.test/key")
    assert key.status == 403 and "private key" in key.body, key
    found = shell.curl(f"http://api.test/token?t={token}")
    assert found.status == 403 and "GitHub" in found.body, found
    shell.end()
    assert net.app.seen == []
    assert len([event for event in net.log(verdict="deny") if event["reason"]]) == 2
    assert token not in json.dumps(net.log())


@pytest.fixture
def fresh_net(net, fresh_wks):
    """Its template is built while the secret is set."""
    return Network(fresh_wks, net.servers, net.token)


def test_the_value_is_nowhere_to_be_found(fresh_net, repo, tier):
    net, wks = fresh_net, fresh_net.wks
    net.add_secret()
    repo.commit({".gitignore": ".env\n"})
    repo.write(".env", f"TOKEN={net.token}\n")
    basic = base64.b64encode(f"me:{net.token}".encode())
    values = (net.token.encode(), basic)
    # The same searches find this text, which shows that they look in the right places.
    control = os.urandom(12).hex()

    shell = net.shell("--include", ".env", "--memory", "512M", "-e", f"CONTROL={control}")
    assert shell.curl(PRIVATE).body == "welcome"
    shell('curl -fsS -u "me:$TOKEN" https://api.test/leak?form=plain -i | tee kept; echo $CONTROL >>kept; sync')
    environments = shell("for as in env sudo; do $as cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' ' '; done")
    assert control in environments and net.token not in environments
    assert net.token not in shell("cat .env kept")
    assert wks.templates() and files_holding(wks.home, *values) == []
    if tier != "ns":
        assert any("sandboxes" in name for name in files_holding(wks.home / "cache", control.encode()))
        assert holds(guest_ram(), [control.encode()])
        assert not holds(guest_ram(), values)

    said = shell.end().err + wks("trace", "--json").out + wks("show", "--json").out + wks("diff").out
    assert control in said and not holds([said.encode()], values)
    assert files_holding(wks.home, *values) == []
    assert files_holding(Path(wks.env["HOME"]), *values) == []


@pytest.mark.essential
def test_the_authoritys_key_stays_outside(net):
    net.add_secret()
    shell = net.shell()
    shell("echo | openssl s_client -connect api.test:443 -verify_return_error -x509_strict -verify_hostname api.test")
    assert shell("sudo grep -rls 'PRIVATE KEY' /etc/ssl /usr/local /run || true") == ""
    keys = files_holding(net.wks.home / "state", b"PRIVATE KEY")
    assert keys and all((net.wks.home / "state" / name).stat().st_mode & 0o077 == 0 for name in keys)
