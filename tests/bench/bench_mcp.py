"""What a call through wks mcp costs."""

import subprocess
from typing import Iterator

from bench_ns import on_ns, seconds
from frame import Bench, Comparison, Sample, case, in_turn
from support.mcp_client import McpClient

ROUNDS = 200
ALLOWANCE_MS = 10


@case
def exec_true(bench: Bench) -> Iterator[Comparison]:
    mcp = McpClient(on_ns(bench))
    mcp.create()
    actions = (lambda: mcp.sh("true"), lambda: subprocess.run(["sh", "-c", "true"], check=True))
    inside, outside = in_turn(lambda: 1000 * seconds(actions[0]), lambda: 1000 * seconds(actions[1]), ROUNDS)
    mcp.close()
    local = Sample("sh -c true", outside)
    yield Comparison(Sample("exec of true through wks mcp", inside), local, at_most=1 + ALLOWANCE_MS / local.median)
