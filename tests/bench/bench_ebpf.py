"""What tracing adds to a build in a VM. With WKS_TRACE=0 the hooks stay attached, and return at once."""

import shutil
import time
from typing import Iterator

from bench_ns import BUILD_ROUNDS, SOURCE
from bench_start import on_vm
from frame import Bench, Comparison, Sample, case, in_turn

ROUNDS = BUILD_ROUNDS * 3 // 2  # the target is narrower than that on ns
MAKE = "make -s -j$(nproc) CFLAGS='-O2 -D_GNU_SOURCE -I.' $(ls base/*.c | sed 's/c$/o/')"


@case
def build(bench: Bench) -> Iterator[Comparison]:
    shutil.copytree(SOURCE / "core/base", bench.repo / "base")
    bench.repo.commit()
    wks = on_vm(bench)

    def seconds(traced: bool) -> float:
        start = time.perf_counter()
        wks.sh(MAKE, env={"WKS_TRACE": str(int(traced))}, timeout=3600)
        taken = time.perf_counter() - start
        assert any(event["kind"] == "process" for event in wks("trace", "--json").json_lines()) == traced
        return taken

    on, off = in_turn(lambda: seconds(True), lambda: seconds(False), ROUNDS)
    yield Comparison(Sample("make, traced", on, "s"), Sample("make, WKS_TRACE=0", off, "s"), at_most=1.03)
