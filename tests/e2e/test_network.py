"""The one way out of a sandbox, the rules that guard it, and the one way in."""

import glob
import hashlib
import json
import os
import random
import re
import shlex
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support import wait_until
from support.servers import CA_NAME, CompanyProxy, OnlyHttp2, free_ports, listens, serving

pytestmark = pytest.mark.slow_when_emulated

MB = 1 << 20


def suggestion(text):
    """The words of the first `wks net allow` in a message."""
    return shlex.split(re.search(r"wks (net allow (?:'[^']*'|\S+))", text)[1])


def waiting(wks):
    return wks("net", "waiting", "--json").out


@pytest.fixture
def resolver(tmp_path):
    """resolver(LINES) gives the variables that make wks look names up in a hosts file of these lines."""
    libraries = glob.glob("/usr/lib/*/libnss_wrapper.so")
    if not libraries:
        pytest.skip("libnss-wrapper is not installed")

    def variables(*lines):
        (tmp_path / "hosts").write_text("".join(f"{line}\n" for line in ("127.0.0.1 localhost", *lines)))
        return {"LD_PRELOAD": libraries[0], "NSS_WRAPPER_HOSTS": str(tmp_path / "hosts")}

    return variables


# Denied by default


@pytest.mark.essential
def test_a_refusal_explains_itself(net):
    shell = net.shell()
    for url, name in (("http://a.test/x", "a.test"), ("https://b.test/", "b.test"), (net.http, "")):
        reply = shell.curl(url)
        assert reply.status == 403 and name in reply.body and "wks net allow" in reply.body, reply
    assert "hello" not in shell(f"cat </dev/tcp/host.wks.internal/{net.servers.greeter}", status=None)
    closing = shell.end().err
    assert all(word in closing for word in ("denied", "a.test", "b.test", str(net.servers.greeter))), closing
    assert net.app.seen == []
    assert {event["verdict"] for event in net.log()} == {"deny"}
    assert net.log(host="a.test", port=80, method="GET", path="/x", status=403)
    assert "b.test" in net.wks("net", "log").out


@pytest.mark.essential
def test_root_has_no_way_round_the_proxy(net):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        datagrams.setblocking(False)
        port = datagrams.getsockname()[1]
        shell = net.shell("--allow", f"host.wks.internal:{port}")
        assert re.findall(r"(\S+):", shell("cat /proc/net/dev")) == ["lo"]
        assert "proxy" not in shell("env | cut -d= -f1").lower()
        assert "403" in shell(f"sudo curl -si --noproxy '*' {net.http}")
        shell(f"sudo curl -s 127.0.0.1:{net.servers.http}", status=7)
        for name in ("127.0.0.1", "host.wks.internal"):
            shell(f"sudo bash -c 'echo out >/dev/udp/{name}/{port}'", status=None)
        shell.end()
        with pytest.raises(BlockingIOError):
            datagrams.recv(100)
    assert net.app.seen == []


# Rules


@pytest.mark.essential
def test_allowed_traffic_passes_untouched_and_is_logged(net):
    net.route("api.test")
    net.configure(routes=net.settings["routes"] | {"warehouse.test:9000": f"127.0.0.1:{net.servers.greeter}"})
    shell = net.shell("--allow", net.http)
    assert shell.curl(f"{net.http}/direct").body == "ok"
    assert shell.curl("http://API.Test./plain -d 12345").body == "ok"
    tunnelled = shell.curl("--cacert ca.pem https://api.test/tls")
    assert tunnelled.body == "ok" and CA_NAME in tunnelled.issuer
    assert shell("curl -s --cacert ca.pem --http2 -w ' %{http_version}' https://api.test/h2") == "ok 2"
    talk = "exec 3<>/dev/tcp/warehouse.test/9000; head -n1 <&3; echo query >&3; head -n1 <&3"
    assert shell(talk) == "hello\nQUERY\n"
    assert "denied" not in shell.end().err

    assert net.app.paths() == ["GET /direct", "POST /plain", "GET /tls", "GET /h2"]
    assert {event["verdict"] for event in net.log()} == {"allow"}
    (posted,) = net.log(host="api.test", port=80, method="POST", path="/plain", status=200)
    assert posted["sent"] >= 5 and posted["received"] >= 2 and posted["duration"] >= 0 and posted["rule"]
    assert net.log(host="warehouse.test", port=9000, sent=6, received=12)
    assert net.log(path="/direct", rule=net.http)
    assert len(net.wks("trace", "--json", "--kind", "net").json_lines()) >= len(net.log()) == 5


def test_rules_name_methods_and_paths_and_deny_wins(net):
    net.configure(allow=[f"GET {net.https}/repos/*"], deny=[f"{net.https}/repos/closed/*"])
    shell = net.shell("--allow", f"POST {net.https}/issues", "--allow", f"{net.https}/repos/closed/*")
    expected = {
        "/repos/a?page=2": 200,
        "/issues -d text": 200,
        "/repos/a -X DELETE": 403,
        "/issues": 403,
        "/repos/closed/a": 403,
        "/repos/../admin --path-as-is": 403,
        "/repos/%63losed/a": 403,
    }
    assert {rest: shell.curl(f"https://{net.https}{rest}").status for rest in expected} == expected
    shell.end()
    assert net.app.paths() == ["GET /repos/a?page=2", "POST /issues"]
    assert net.log(path="/repos/closed/a", verdict="deny", rule=f"{net.https}/repos/closed/*")


def test_an_allowed_name_is_no_door_to_another(net):
    net.route("api.test")
    shell = net.shell()
    assert shell.curl("-H 'Host: other.test' http://api.test/").status >= 400
    assert shell.curl("-k --connect-to other.test:443:api.test:443 https://other.test/").status != 200
    shell.end()
    assert net.app.seen == []
    assert len([event for event in net.log(verdict="deny") if event["reason"]]) == 2


def test_a_name_that_resolves_to_loopback_needs_a_route(net, resolver):
    port = net.servers.http
    net.configure(routes={"api.test:80": f"both.test:{port}"})
    names = resolver("127.0.0.1 inward.test", "::1 both.test", "127.0.0.1 both.test")
    shell = net.shell("--allow", "inward.test", env=names)
    refused = shell.curl(f"http://inward.test:{port}/refused")
    assert refused.status == 403 and "127.0.0.1" in refused.body, refused
    assert shell.curl("http://api.test/routed").body == "ok"
    shell.end()
    assert net.app.paths() == ["GET /routed"]


def test_a_repos_rules_need_trust(net, repo):
    asked = {"allow": [net.http], "routes": net.servers.routes("api.test")}
    repo.write(".devcontainer/devcontainer.json", json.dumps({"customizations": {"wks": asked}}))
    script = f"curl -s {net.http} api.test"
    refusal = net.wks.sh(script, status=125).err
    assert "wks trust" in refusal and net.app.seen == []
    requests = net.wks("trust", "--json", status=None).out
    assert net.http in requests and "api.test" in requests
    net.wks("trust", "--yes")
    assert net.wks.sh(script).out == "okok"


def test_check_names_the_rule_without_connecting(cli, repo, servers):
    servers.reset("")
    rule = f"GET host.wks.internal:{servers.http}/open/*"
    cli.configure(allow=[rule, "*.wide.test"], deny=["closed.wide.test"])

    def check(url, status):
        result = cli("net", "check", url, cwd=repo, status=status)
        return result.out + result.err

    assert rule in check(f"http://host.wks.internal:{servers.http}/open/a", 0)
    assert "*.wide.test" in check("https://A.Wide.Test./", 0)
    assert "closed.wide.test" in check("https://closed.wide.test/", 1)
    assert "allow" in check("https://unnamed.test/", 1)
    assert servers.app.seen == []


def test_a_bad_rule_stops_the_run(wks):
    for flag, value in (("--allow", "a.*.test"), ("--allow", "@no-such"), ("--publish", "70000")):
        refusal = wks("run", flag, value, "--", "echo", "ran", status=125)
        assert value in refusal.err and refusal.out == ""


# A live run


def test_rules_change_on_a_live_run(net):
    shell = net.shell()
    net.wks(*suggestion(shell.curl(f"{net.http}/before").body))
    assert shell.curl(f"{net.http}/allowed").status == 200
    net.wks("net", "deny", f"{net.http}/closed", "--run", "last")
    assert shell.curl(f"{net.http}/closed").status == 403
    assert shell.curl(f"{net.http}/open").status == 200
    wait_until(lambda: net.log(path="/open"), "the log of a live run")
    shell.end()
    assert net.app.paths() == ["GET /allowed", "GET /open"]
    assert net.shell().curl(net.http).status == 403


def test_block_cuts_what_is_open(net):
    net.route("api.test")
    shell = net.shell()
    shell.begin("curl -sN --cacert ca.pem https://api.test/events")
    assert shell.line() == "data: 0\n"
    net.wks("net", "block")
    assert "data" not in shell.wait(None) and shell.status != 0
    assert shell.curl("http://api.test/blocked").status == 403
    net.wks("net", "block", "last", "--undo")
    assert shell.curl("http://api.test/again").status == 200
    shell.end()
    assert net.app.paths() == ["GET /events", "GET /again"]


def test_ask_waits_for_an_answer(net):
    def answer(path, *words):
        shell.begin_curl(net.http + path)
        wait_until(lambda: str(net.servers.http) in waiting(net.wks), "the question")
        assert f"GET {path}" not in net.app.paths()
        net.wks("net", *words)
        return shell.reply().status

    shell = net.shell("--ask")
    assert answer("/once", "allow", net.http, "--once") == 200
    assert answer("/refused", "deny", net.http, "--once") == 403
    assert answer("/this-run", "allow", net.http) == 200
    assert shell.curl(f"{net.http}/unasked").status == 200
    assert str(net.servers.http) not in waiting(net.wks)
    assert "wks net allow" in shell.end().err

    shell = net.shell("--ask")
    assert answer("/always", "allow", net.http, "--always") == 200
    shell.end()
    assert net.wks.sh(f"curl -s {net.http}/later").out == "ok"
    assert net.app.paths() == ["GET /once", "GET /this-run", "GET /unasked", "GET /always", "GET /later"]
    assert net.settings["caFile"] in (net.wks.home / "config.json").read_text()


def test_an_unanswered_question_is_a_denial(net):
    result = net.wks.sh(f"curl -si {net.http}", "--ask", env={"WKS_ASK_TIMEOUT": "1s"})
    assert " 403 " in result.out and net.app.seen == []
    assert net.log(verdict="deny")


# Faithful


@pytest.mark.parametrize("pause", [0, pytest.param(90, marks=pytest.mark.slow)])
def test_events_arrive_one_by_one(net, pause):
    net.add_secret()
    net.route("other.test")
    shell = net.shell()
    for name, form in (("api.test", "plain"), ("api.test", "gzip"), ("other.test", "plain")):
        shell.begin(f"curl -sSN --compressed https://{name}/events?form={form}")
        for number in range(3):
            assert shell.line(30) + shell.line(30) == f"data: {number}\n\n"
            if number < 2:
                time.sleep(pause * number)
                net.app.step.release()
        assert shell.wait() == ""


@pytest.mark.parametrize("size", [MB, pytest.param(100 * MB, marks=pytest.mark.slow)])
@pytest.mark.essential
def test_bodies_arrive_whole_each_way(net, size):
    data = random.Random(size).randbytes(size)
    files = net.servers.www / "files"
    (files / "down").write_bytes(data)
    net.add_secret()
    net.route("other.test")
    shell = net.shell()
    for origin in ("https://api.test", "--cacert ca.pem https://other.test", "http://other.test"):
        curl = f"curl -fsS -H 'Connection: close' {origin}/files"
        digest = shell(f"{curl}/down -o /tmp/body; {curl}/up -T - </tmp/body; sha256sum </tmp/body")
        assert digest.split()[0] == hashlib.sha256(data).hexdigest()
        assert (files / "up").read_bytes() == data
        os.remove(files / "up")


def test_an_answer_follows_a_half_close(net):
    server = f"host.wks.internal:{net.servers.greeter}"
    client = f"""$s = IO::Socket::INET->new("{server}") or die; print $s "last"; shutdown $s, 1; print <$s>"""
    assert net.wks("run", "--allow", server, "--", "perl", "-MIO::Socket::INET", "-e", client).out == "hello\nLAST"


def test_the_users_own_proxy_carries_the_traffic(net, resolver):
    port = net.servers.https
    net.configure(allow=["outside.test", "other.test", f"127.0.0.1:{port}"])
    with serving(CompanyProxy(port)) as company:
        variables = {"https_proxy": f"http://127.0.0.1:{company.server_address[1]}", "no_proxy": "other.test"}
        shell = net.shell(env=variables | resolver("127.0.0.1 outside.test", "127.0.0.1 other.test"))
        for name in ("outside.test", "other.test"):
            assert shell.curl(f"https://{name}:{port}/").body == "ok"  # caFile names the company's authority
        assert company.asked == [f"CONNECT outside.test:{port}"]


@pytest.mark.parametrize("strict", [True, False], ids=["alert", "preface"])
def test_a_server_with_only_http2_works_or_is_named(net, strict):
    net.add_secret()
    with serving(OnlyHttp2(net.servers.tls, strict)) as server:
        address = f"127.0.0.1:{server.server_address[1]}"
        net.configure(routes={"api.test:443": address, "other.test:443": address})
        shell = net.shell()
        assert shell("curl -sS -D - https://other.test/").split() == ["HTTP/2", "200", "okx-sum:", "2"]
        refused = shell.curl('-H "Authorization: Bearer $TOKEN" https://api.test/')
        assert refused.status == 502 and "HTTP/1.1" in refused.body and "secret" in refused.body, refused
        shell.end()
    assert "HTTP/1.1" in net.log(host="api.test")[0]["reason"]


@pytest.mark.tiers("ns")
def test_warm_and_kept_sandboxes_follow_a_change_of_resolver(fresh_wks, tmp_path):
    # In namespaces of its own, resolver N knows mock.test as 127.0.0.N, where a server answers N.
    for n in (2, 3):
        (tmp_path / str(n)).mkdir()
        (tmp_path / f"{n}/index.html").write_text(f"{n}\n")
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.2\n")
    (tmp_path / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: dns\n")
    fresh_wks.configure(routes={"api.test:80": "mock.test:80"})
    script = f"""busybox ip link set lo up
        mount --bind /dev/null /etc/subuid
        for file in resolv.conf nsswitch.conf; do mount --bind {tmp_path}/$file /etc/$file; done
        for n in 3 2; do
            busybox httpd -p 127.0.0.$n:80 -h {tmp_path}/$n
            resolver=$(python3 {Path(__file__).with_name("data")}/resolver.py 127.0.0.$n)
        done
        exec unshare --map-user={os.getuid()} --map-group={os.getgid()} sh -ec "$0" $resolver"""
    user = f"""wks run -q --keep --name kept -- curl -s api.test
        wks pool warm >&2
        echo nameserver 127.0.0.3 >{tmp_path}/resolv.conf; kill $0
        wks run -q -- curl -s api.test
        wks show --json >{tmp_path}/shown
        wks exec kept -- timeout 60 sh -c 'until curl -s api.test | grep -x 3; do sleep 0.2; done'"""
    env = {name: value for name, value in fresh_wks.env.items() if name != "WKS_POOL"}
    with open(tmp_path / "out", "w") as out:
        alone = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", script, user]
        subprocess.run(alone, cwd=fresh_wks.cwd, env=env, stdout=out, timeout=600, check=True)
    assert (tmp_path / "out").read_text().split() == ["2", "3", "3"]
    assert json.loads((tmp_path / "shown").read_text())["start"] == "warm"


# Inbound

# Answers each connection to the sandbox's own 127.0.0.1:8000 with the line that it sent, in upper case.
SERVER = r"""perl -MIO::Socket::INET -e '
    $s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5) or die;
    exit if fork;
    while ($c = $s->accept) { print $c uc <$c>; close $c }' >/dev/null 2>&1"""


def shout(port, address="127.0.0.1", source="127.0.0.1"):
    try:
        with socket.create_connection((address, port), 60, (source, 0)) as connection:
            connection.sendall(b"ping\n")
            return connection.makefile("rb").read()
    except ConnectionError:
        return b""


@pytest.mark.essential
def test_publish_reaches_the_sandboxs_localhost(net):
    port, unserved = free_ports(2)
    shell = net.shell("--publish", f"{port}:8000", "--publish", str(unserved))
    shell(SERVER)
    assert shout(port) == b"PING\n"
    assert listens(unserved) and shout(unserved) == b""
    assert not listens(port, "127.0.0.2")
    taken = net.wks("run", "--publish", f"{port}:8000", "--", "true", status=125).err
    assert str(port) in taken and "in use" in taken
    shell.end()
    wait_until(lambda: not listens(port), "the port to close")


def test_publish_admits_only_the_listed_sources(net):
    (port,) = free_ports(1)
    shell = net.shell("--publish", f"127.0.0.2:{port}:8000", "--publish-from", "127.0.1.0/24")
    shell(SERVER)
    assert shout(port, "127.0.0.2", source="127.0.1.7") == b"PING\n"
    assert shout(port, "127.0.0.2", source="127.0.2.7") == b""
    assert not listens(port)


def test_publishing_beyond_loopback_needs_a_list_of_sources(wks):
    # In an empty network namespace, so that nothing is exposed even if the check is missing.
    alone = ["unshare", "--map-current-user", "--net"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a network namespace")
    terminal = wks.terminal([*alone, "wks", "run", "--publish", "0.0.0.0:8000:8000", "--", "true"])
    assert terminal.wait() == 125 and "--publish-from" in terminal.output
