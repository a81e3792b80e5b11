"""A guest that misbehaves (tests/support/hostile_guest.c) ends only its own run, and can always be ended."""

import signal
import subprocess

import pytest
from support import host, read_line
from support.sandbox import assert_nothing_left, start_waiting
from support.wks import prefix, wrap

pytestmark = pytest.mark.tiers("ns")
slow = pytest.mark.slow

MEMORY_MAX_KB = 100 << 10
WAITS = "echo ready; cat"
BROKEN = {
    "type": "broke the protocol: a malformed frame",
    "length": "broke the protocol: a malformed frame",
    "fields": "broke the protocol: an oversized message",
    "answers": "broke the protocol: an answer to no question",
    "channel": "broke the protocol: a channel number that is not free",
    "window": "broke the protocol: data past the end or the window",
    "late": "broke the protocol: data past the end or the window",
    "credit": "broke the protocol: credit for data that was never sent",
    "unread": "broke the protocol: requests without reading the answers",
    "exit": "the sandbox stopped unexpectedly",
}
BAD_FILES = {"record": "sent a malformed answer", "escape": "sent a malformed answer", "verdict": "made "}
BAD_END = {"status": "did not say how the command ended", "half": "did not say how the command ended"}
CAUSES = {"start": BROKEN | BAD_FILES, "command": BROKEN | BAD_END, "collect": BROKEN | BAD_FILES}
QUICK = {"start-type", "start-record", "command-window", "command-unread", "command-status", "collect-fields"}
QUICK |= {"collect-verdict"}


class Rig:
    """Starts runs of a wks whose guest is the stand-in, beside a bystander of the real one."""

    def __init__(self, wks, repo):
        self.wks, self.repo = wks, repo
        self.bystander = start_waiting(wks)[0]
        wks.binary = str(prefix() / "bin/hostile_wks")
        wks("run", "--", "true")  # so that the template does not hold the order

    def start(self, stage, fault, *flags, script=None):
        self.repo.write("order", f"FAULT.{stage}.{fault}.")
        script = script or ("echo ready; echo x >made" if stage == "collect" else WAITS)
        self.client = self.wks.start("run", *flags, "--", "sh", "-c", script, stdin=subprocess.PIPE)
        if stage != "start":
            assert read_line(self.client.stdout) == b"ready\n"

    def supervisor(self):
        return host.wait_until(lambda: [p for p in host.processes(self.client.pid) if p.is_supervisor], "it")[0]

    def await_collection(self):
        """The end of the command is in the trace before the changes are asked for."""
        host.wait_until(lambda: '"exit"' in self.wks("trace", "--json").out, "the command's end", 120)

    def finish(self, status, cause="", memory_kb=MEMORY_MAX_KB):
        watched = [p for p in host.processes(self.client.pid) if p.is_supervisor]

        def has_ended():
            for supervisor in watched:
                try:
                    assert int(supervisor.status().get("VmHWM", "0 kB").split()[0]) < memory_kb
                except OSError:
                    pass
            return self.client.poll() is not None

        host.wait_until(has_ended, "the run's end", 400)
        said = self.client.stderr.read().decode()
        assert self.client.returncode == status and cause in said and "\033" not in said, said
        assert self.bystander.communicate(b"unharmed\n", 60)[0] == b"unharmed\n"
        assert self.bystander.returncode == 0
        assert_nothing_left(self.wks)
        assert not list(self.wks.home.glob("state/sockets/*"))
        assert {run["state"] for run in self.wks("ls", "--json").json()} <= {"done", "interrupted"}


@pytest.fixture
def rig(wks, repo):
    return Rig(wks, repo)


@pytest.mark.parametrize(
    "stage, fault",
    [
        pytest.param(stage, fault, marks=() if f"{stage}-{fault}" in QUICK else slow)
        for stage, faults in CAUSES.items()
        for fault in faults
    ],
)
def test_a_fault_ends_its_run_and_is_named(rig, stage, fault):
    rig.start(stage, fault)
    # The host may meet the end of the file service before the frame that follows it.
    rig.finish(125, "the sandbox" if fault == "late" and stage != "command" else CAUSES[stage][fault])


@slow
def test_a_fault_in_the_first_boot_leaves_no_template(rig, make_repo):
    before = rig.wks.templates()
    rig.client = rig.wks.start("run", "--", "true", cwd=make_repo("FAULT.start.type.x"))
    rig.finish(125, "cannot start the ns sandbox: the sandbox broke the protocol: a malformed frame")
    assert rig.wks.templates() == before


@slow
def test_an_endless_listing_takes_bounded_memory(rig):
    rig.start("collect", "listing")
    rig.finish(125, "listed more than the limit", memory_kb=400 << 10)


@pytest.mark.parametrize("fault, traced", [("report", "malformed report"), ("requests", '"deny"')])
def test_bad_reports_and_requests_are_refused_and_the_run_goes_on(rig, fault, traced):
    rig.start("command", fault, script=f"{WAITS}; echo x >made")
    assert read_line(rig.client.stdout) == b"done\n"
    host.wait_until(lambda: traced in rig.wks("trace", "--json").out, "the refusal to be traced")
    rig.client.stdin.close()
    rig.finish(0, "1 file changed")
    assert '"allow"' not in rig.wks("trace", "--json").out and "\033" not in rig.wks("trace").out


@pytest.mark.parametrize("descriptors", [512, pytest.param(None, marks=slow)])
def test_a_flood_of_connections_leaves_enough_descriptors_to_stop_and_save(rig, tmp_path, descriptors):
    if descriptors:
        wrap(rig.wks, tmp_path, f"prlimit --nofile={descriptors}")
    rig.start("command", "connections", script=f"echo x >made; {WAITS}")
    assert read_line(rig.client.stdout) == b"done\n"
    assert "+x" in rig.wks("diff").out
    rig.wks("stop")
    rig.finish(143, "1 file changed")
    assert '"allow"' not in rig.wks("trace", "--json").out


# A guest that says nothing, stops reading, or talks without end


STALLS = [(stage, fault) for stage in ("command", "collect") for fault in ("silence", "deaf", "noise")]
STALLS += [("collect", "drip")]
GIVEN_UP = {"command": "the sandbox no longer answers", "collect": "held up the run's end"}


@pytest.mark.parametrize("fault", ["silence", *(pytest.param(f, marks=slow) for f in ("deaf", "noise", "drip"))])
def test_ctrl_c_ends_a_stalled_start(rig, fault):
    rig.start("start", fault)
    supervisor = rig.supervisor()
    host.wait_until(lambda: any(p.is_sandbox for p in host.processes(supervisor.pid)), "the sandbox")
    rig.client.send_signal(signal.SIGINT)
    rig.finish(130)


@slow
def test_a_silent_start_is_given_up(rig, make_repo):
    rig.client = rig.wks.start("run", "--", "true", cwd=make_repo("FAULT.start.silence.x"))
    rig.finish(125, "the sandbox did not answer within 30")


@pytest.mark.parametrize(
    "stage, fault", [pytest.param(*stall, marks=() if stall[1] == "noise" else slow) for stall in STALLS]
)
def test_stop_by_force_ends_it(rig, stage, fault):
    rig.start(stage, fault)
    if stage == "collect":
        rig.await_collection()
    rig.wks("stop", "--force")
    rig.finish(125, "the run was stopped by force")
    if stage == "collect":
        assert "+x" in rig.wks("diff").out


def test_stop_by_force_interrupts_the_hosts_git(wks, repo, tmp_path):
    """A filter that waits stands in for a pack that takes days."""
    busy = tmp_path / "busy"
    repo.commit({".gitattributes": "made filter=slow\n"})
    repo.git("config", "filter.slow.clean", f"mkdir {busy} && while kill -0 $PPID; do sleep 0.1; done; cat")
    client = wks.start("run", "--", "sh", "-c", "echo x >made")
    host.wait_until(busy.exists, "the filter", 120)
    wks("stop", "--force")
    assert b"the run was stopped by force" in client.communicate(timeout=60)[1] and client.returncode == 125
    assert "+x" in wks("diff").out
    assert_nothing_left(wks)


@slow
@pytest.mark.parametrize("stage, fault", [("command", "deaf"), ("collect", "drip")])
def test_the_time_limit_ends_it(rig, stage, fault):
    rig.start(stage, fault, "--timeout", "10s")
    rig.finish(125, GIVEN_UP[stage])


@slow
@pytest.mark.parametrize("stage, fault", [("command", "noise"), ("collect", "silence")])
def test_stop_ends_it(rig, stage, fault):
    rig.start(stage, fault)
    if stage == "collect":
        rig.await_collection()
    assert GIVEN_UP[stage] in rig.wks("stop", status=1).err
    rig.finish(125, GIVEN_UP[stage])


@slow
@pytest.mark.parametrize("stage, fault", [("command", "silence"), ("collect", "drip")])
def test_ctrl_c_ends_it(rig, stage, fault):
    rig.start(stage, fault)
    supervisor = rig.supervisor()
    if stage == "collect":
        rig.await_collection()
    host.wait_until(lambda: rig.client.send_signal(signal.SIGINT) or not supervisor.alive(), "its end", 100)
    rig.finish(*{"command": (125, GIVEN_UP[stage]), "collect": (130,)}[stage])
    assert GIVEN_UP[stage] in rig.wks("trace").out


@slow
def test_stop_ends_a_run_whose_output_never_ends(rig):
    rig.start("command", "open")
    rig.client.stdin.close()
    rig.await_collection()
    rig.wks("stop")
    rig.finish(0)
