"""Runs the benchmarks whose names hold one of the arguments, or all. Exits 1 if one fails or misses its target."""

import importlib
import os
import re
import sys
import tempfile
import traceback
from pathlib import Path

from frame import CASES, Bench, Case, Comparison, Skip
from support import Repo, Wks, host
from support.wks import make_user


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    kvm = host.why_unusable("kvm") or "KVM is usable"
    return f"{model[1] if model else 'unknown CPU'}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n{kvm}"


def report(comparison: Comparison) -> None:
    for sample in (comparison.top, comparison.bottom):
        figures = f"median {sample.median:9.1f}  p95 {sample.p95:9.1f} {sample.unit}"
        print(f"  {sample.label:<40} {figures}  ({len(sample.values)} rounds)")
    verdict = "" if comparison.met else "  MISSED"
    print(f"  ratio {comparison.ratio:.2f}, target {comparison.target}{verdict}", flush=True)


def run(case: Case) -> bool:
    folder = Path(tempfile.mkdtemp())
    env = make_user(folder / "home")
    repo = Repo(folder / "repo", env).seed()
    wks = Wks(folder / "wks", repo, env)
    (folder / "scratch").mkdir()
    met = True
    try:
        for comparison in case(Bench(folder / "scratch", repo, wks)):
            report(comparison)
            met &= comparison.met
    except Skip as reason:
        print(f"  skipped: {reason}")
    except Exception:
        traceback.print_exc(file=sys.stdout)
        met = False
    finally:
        wks.close()
        host.end_descendants()
        host.remove_tree(folder)
    return met


def main(words: list[str]) -> int:
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        importlib.import_module(path.stem)
    chosen = [name for name in CASES if not words or any(word in name for word in words)]
    if not chosen:
        sys.exit(f"no benchmark matches; there are: {', '.join(CASES)}")
    print(describe_machine())
    missed = []
    for name in chosen:
        print(f"\n{name}", flush=True)
        if not run(CASES[name]):
            missed.append(name)
    if missed:
        print(f"\nmissed: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
