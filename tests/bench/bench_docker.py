"""What a running dockerd adds to the start of a warm run."""

import json
from dataclasses import replace
from typing import Iterator

from bench_start import on_vm, warm
from frame import Bench, Comparison, case
from support.wks import IMAGE_TIMEOUT, network_env


@case
def warm_start(bench: Bench) -> Iterator[Comparison]:
    wks = on_vm(bench)
    without = warm(wks, rounds=20)
    wks.env["WKS_POOL"] = "0"
    bench.repo.commit({".devcontainer.json": json.dumps({"customizations": {"wks": {"services": {"docker": {}}}}})})
    wks("trust", "--yes")
    wks("run", "--", "docker", "info", env=network_env(), timeout=IMAGE_TIMEOUT)
    yield Comparison(replace(warm(wks, rounds=20), label="the same with Docker up"), without, at_most=2)
