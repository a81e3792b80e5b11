"""Commands that take all they can. Each is bounded, and is still only for a sandbox whose limits are enforced."""

import subprocess

from .host import read_line
from .sandbox import assert_nothing_left

HOGS = {
    "forks": "echo ready; exec perl -e 'fork for 1..13; sleep 200'",
    "memory": "echo ready; for i in $(seq 200); do head -c 600M /dev/zero | tail; done",
    "events": """echo ready; perl -e 'for (1..3000000) { open F, ">/tmp/$_"; unlink "/tmp/$_"; print STDERR "$_\\n" }'
        sleep 200""",
    "disk": "fallocate -l 900M /tmp/most; echo ready; head -c 2G /dev/zero >/tmp/rest; sleep 200",
}


def check_hog(wks, repo, name: str, *limits: str) -> None:
    """While the hog runs, another run works from start to end; then the hog can be stopped."""
    repo.write("hog.sh", HOGS[name])
    hog = wks.start("run", "--name", "hog", "--timeout", "200s", *limits, "--", "sh", "hog.sh", stderr=subprocess.DEVNULL)
    assert read_line(hog.stdout) == b"ready\n"
    assert wks.sh("cat README.md; echo x >made", *limits).out == "hello\n"
    assert "+x" in wks("diff").out
    wks("stop", "hog", status=None)
    assert hog.wait(240) in (125, 137, 143)
    assert wks("show", "hog", "--json").json()["state"] in ("done", "interrupted")
    assert_nothing_left(wks)
