"""Watching a sandbox from the host."""

import subprocess

from .host import processes, read_line, wait_until


def start_waiting(wks, **options):
    """Starts a run that lasts until its stdin closes. Returns the client, supervisor and sandbox."""
    client = wks.start("run", "--", "sh", "-c", "echo ready; cat", stdin=subprocess.PIPE, **options)
    read_line(client.stdout)
    tree = processes(client.pid)
    return client, next(p for p in tree if p.is_supervisor), next(p for p in tree if p.is_sandbox)


def assert_nothing_left(wks):
    wait_until(lambda: not any(p.is_sandbox or p.is_supervisor for p in processes()), "every sandbox to end")
    assert wks.sandboxes() == []
