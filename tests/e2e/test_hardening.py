"""The installed wks, and the guest's init inside it, are built hardened."""

import os
import re
import subprocess

import pytest
from support import host
from support.wks import prefix

X86_64_PROGRAM = rb"(?s)\x7fELF\x02\x01\x01.{9}[\x02\x03]\0\x3e\0"


def readelf(path, *options) -> str:
    return subprocess.check_output(["readelf", "--wide", *options, path], text=True, env={"PATH": host.SYSTEM_PATH})


@pytest.fixture
def programs(tmp_path):
    wks, init = prefix() / "bin/wks", tmp_path / "init"
    data = wks.read_bytes()
    _, embedded = re.finditer(X86_64_PROGRAM, data)
    init.write_bytes(data[embedded.start() :])
    return {"wks": wks, "init": init}


@pytest.mark.parametrize("name", ["wks", "init"])
def test_it_is_position_independent_with_full_relro_and_no_writable_code(programs, name):
    text = readelf(programs[name], "--program-headers", "--dynamic")
    assert re.search(r"\(FLAGS_1\) +Flags:.* PIE", text)
    assert "GNU_RELRO" in text and "BIND_NOW" in text
    assert re.search(r"GNU_STACK .* RW  ", text) and " RWE " not in text and "TEXTREL" not in text
    assert ("INTERP" in text) == (name == "wks")


def test_wks_calls_the_checks_of_the_c_library(programs):
    imports = set(re.findall(r"UND (\w+)", readelf(programs["wks"], "--dyn-syms")))
    assert "__stack_chk_fail" in imports
    if os.environ.get("WKS_TEST_FORTIFIED"):  # it takes an optimised build
        assert {"__snprintf_chk", "__vsnprintf_chk"} <= imports


def test_by_default_every_source_gets_the_checks(source_dir, tmp_path):
    """The init has no symbols, and its libraries bring the same checks, so only make can tell."""
    command = ["make", "--dry-run", f"B={tmp_path}/build", "CC=the-compiler"]
    plan = subprocess.check_output(command, cwd=source_dir, text=True, env={"PATH": host.SYSTEM_PATH})
    steps = [line.split() for line in plan.splitlines() if line.startswith("the-compiler") and " -c " in line]
    assert {"cli/main.c", "core/guest/main.c"} <= {words[-1] for words in steps}
    for words in steps:
        assert {"-O2", "-D_FORTIFY_SOURCE=2", "-fstack-protector-strong", "-fstack-clash-protection"} <= set(words)
