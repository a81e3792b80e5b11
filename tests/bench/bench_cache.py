"""What a rebuild costs with the setting `cache`."""

import os
import shutil
import subprocess
import time
from typing import Iterator

from bench_ns import BUILD_FLAGS, SOURCE, image_root, on_ns
from frame import Bench, Comparison, Sample, case
from support import Repo

ROUNDS = 9
EDITED = "wire/mux.c"
MAKEFILE = """\
OBJECTS := $(patsubst %.c,build/%.o,$(wildcard */*.c))
build/lib.so: $(OBJECTS)
\t$(CC) -shared -o $@ $^
build/%.o: %.c
\t@mkdir -p $(@D)
\t$(CC) $(CFLAGS) -D_GNU_SOURCE -I. -fPIC -MMD -c -o $@ $<
-include $(OBJECTS:.o=.d)
"""


@case
def rebuild(bench: Bench) -> Iterator[Comparison]:
    """A small library from wks's sources. The host's side is a chroot into the image: the same compiler."""
    wks = on_ns(bench)
    checkout = Repo(bench.folder / "wks", wks.env).init()
    for folder in ("base", "wire"):
        shutil.copytree(SOURCE / "core" / folder, checkout / folder)
    checkout.commit({"Makefile": MAKEFILE, ".gitignore": "build/\n"})
    wks.cwd = checkout
    wks.configure(cache=["build"], pool={"size": 1})
    make = ["make", "-s", f"-j{os.cpu_count()}", f"CFLAGS={BUILD_FLAGS}"]

    root = image_root(wks)
    script = 'r=$1; mount --rbind /dev "$r/dev"; mount --bind "$2" "$r/tmp"; shift 2; exec unshare -R "$r" -w /tmp "$@"'
    enter = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh", root, checkout]

    def on_host(*command: str) -> float:
        start = time.perf_counter()
        subprocess.run([*enter, *command], env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}, check=True)
        return (time.perf_counter() - start) * 1000

    def in_sandbox() -> float:
        start = time.perf_counter()
        wks("run", "--", *make, timeout=3600)
        return (time.perf_counter() - start) * 1000

    on_host(*make)
    in_sandbox()
    wks.env["WKS_POOL"] = "1"
    outside, inside = [], []
    for number in range(ROUNDS):
        wks("pool", "warm")
        time.sleep(0.5)  # as while somebody edits
        with open(checkout / EDITED, "a") as source:
            source.write(f"const int edit_{number} = {number};\n")
        outside.append(on_host(*make) - on_host("true"))
        inside.append(in_sandbox())
        assert wks("show", "last", "--json").json()["start"] == "warm"
    wks("run", "--", "grep", "-rqa", f"edit_{ROUNDS - 1}", "build", "--include=mux.o")
    wks("daemon", "stop")
    yield Comparison(Sample("wks run -- make, cached", inside), Sample("make on the host", outside), at_most=1.3)
