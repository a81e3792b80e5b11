"""How long a run takes to start."""

from typing import Iterator

from frame import Bench, Comparison, case, timed
from support import host


@case
def restored(bench: Bench) -> Iterator[Comparison]:
    wks = bench.wks
    wks.env["WKS_ISOLATION"] = "vm"
    wks.build_image()

    def run() -> None:
        wks("run", "--isolation", "vm", "--", "true")

    def drop_templates() -> None:
        host.remove_tree(wks.home / "cache/templates")

    built = timed("wks run -- true, template built anew", run, rounds=3, warm_ups=0, prepare=drop_templates)
    assert wks("show", "--json").json()["start"] == "built"
    cloned = timed("wks run -- true, template restored", run, rounds=30)
    assert wks("show", "--json").json()["start"] == "restored"
    yield Comparison(built, cloned, at_least=10)
