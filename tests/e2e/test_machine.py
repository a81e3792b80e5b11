"""The VM's processor and clocks, which are where the kvm tier differs from the emulated one."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from support import host
from support.host import read_line, wait_until

pytestmark = [pytest.mark.tiers(*host.VM_TIERS), pytest.mark.slow_when_emulated]

# On each processor, it keeps a value in a vector register and watches the steady clock, until /tmp/end exists.
WITNESS = r"""
#include <stdio.h>
#include <time.h>
#include <unistd.h>

int main(void)
{
    register double kept asm("xmm7") = 0;
    double last = 0;

    for (long turns = 0; turns % 1000 || access("/tmp/end", F_OK) < 0; turns++) {
        struct timespec t;

        asm volatile("" : "+x"(kept));
        if (kept++ != turns)
            return puts("a register changed");
        asm volatile("" : "+x"(kept));
        clock_gettime(CLOCK_MONOTONIC, &t);
        if (t.tv_sec + t.tv_nsec / 1e9 < last)
            return puts("the clock went back");
        last = t.tv_sec + t.tv_nsec / 1e9;
    }
    return puts("steady");
}
"""

# A test may not set the host's clock or put it to sleep, so a FIFO stands in for the kernel's news of that.
CLOCK_NEWS = r"""
#include <fcntl.h>
#include <sys/timerfd.h>
#include <unistd.h>

int timerfd_settime(int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
    return flags & TFD_TIMER_CANCEL_ON_SET ? dup3(open(FIFO, O_RDWR | O_CLOEXEC), fd, O_CLOEXEC) : -1;
}
"""


def compile_c(source, out, *flags):
    subprocess.run(["gcc", "-D_GNU_SOURCE", *flags, "-o", out, "-x", "c", "-"], input=source.encode(), check=True)


def sh(wks, run, script):
    return wks("exec", run, "--", "sh", "-ec", script).out


def has_the_hosts_time(wks, run):
    before = time.time()
    return before - 2 < float(sh(wks, run, "date +%s.%N")) < time.time() + 2


def cpu_flags(cpuinfo):
    return [set(line.split()[2:]) for line in cpuinfo.splitlines() if line.startswith("flags")]


def test_a_clone_has_its_processors_and_a_clock_that_can_be_saved(wks):
    script = "cat /sys/devices/system/clocksource/*/current_clocksource /proc/cpuinfo"
    clock, cpuinfo = wks.sh(script, "--cpus", "2").out.split("\n", 1)
    first, second = cpu_flags(cpuinfo)
    assert first == second and "hypervisor" in first
    assert clock == {"kvm": "kvm-clock", "emulated": "tsc"}[wks.tier]
    assert "nonstop_tsc" not in first
    if wks.tier == "kvm":
        ours = cpu_flags(Path("/proc/cpuinfo").read_text())[0]
        assert ours & {"aes", "avx2", "avx512f", "sha_ni", "sse4_2"} <= first
        assert not first & {"vmx", "svm", "arch_perfmon"}


def test_a_clones_clock_runs_at_the_hosts_rate(wks):
    """The host's readings enclose the guest's, so a busy machine only widens the bounds."""
    script = "while read -r _; do date +%s.%N; done"
    run = wks.start("run", "--cpus", "2", "--", "sh", "-c", script, stdin=subprocess.PIPE)

    def reading():
        before = time.monotonic()
        os.write(run.stdin.fileno(), b"\n")
        return before, float(read_line(run.stdout)), time.monotonic()

    reading()
    early, first, late = reading()
    while (last := reading())[0] < late + 3:
        pass
    assert 0.99 * (last[0] - late) < last[1] - first < 1.01 * (last[2] - early)
    run.communicate(timeout=60)


def test_registers_and_clocks_come_through_a_checkpoint_a_pause_and_a_fork(wks, repo):
    compile_c(WITNESS, repo / "witness", "-static", "-O1", "-ffixed-xmm7")
    watch = "for n in 0 1; do nice -n 19 taskset -c $n ./witness >/tmp/saw$n & done; echo ready; wait; touch /tmp/done"
    run = wks.start("run", "--keep", "--name", "k", "--cpus", "2", "--", "sh", "-c", watch)
    read_line(run.stdout)
    wks("checkpoint", "k", "one")
    assert has_the_hosts_time(wks, "k")
    wks("pause", "k")
    assert "not its processes" not in wks("resume", "k").err
    wks("fork", "k", "--name", "f", "--from", "one")
    for name in "kf":
        assert has_the_hosts_time(wks, name)
        # The sleeps need each processor's timer.
        end = "touch /tmp/end; for n in 0 1; do taskset -c $n sleep 0.1; done"
        assert sh(wks, name, f"{end}; until [ -e /tmp/done ]; do sleep 0.1; done; cat /tmp/saw?") == "steady\n" * 2


def test_a_running_vm_gets_the_time_after_the_host_has_slept(wks, tmp_path):
    news = tmp_path / "news"
    os.mkfifo(news)
    compile_c(CLOCK_NEWS, tmp_path / "news.so", "-shared", "-fPIC", f'-DFIFO="{news}"')
    flags = ("--keep", "--name", "k", "--cpus", "2", "--cold")
    wks.sh("sudo date -s '1 hour ago'", *flags, env={"LD_PRELOAD": str(tmp_path / "news.so")})
    assert not has_the_hosts_time(wks, "k")
    with open(news, "r+b", buffering=0) as fifo:
        fifo.write(b"!")
    wait_until(lambda: has_the_hosts_time(wks, "k"), "the right time")
