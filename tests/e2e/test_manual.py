"""The installed manual keeps up with --help."""

import re
import subprocess

from support.wks import prefix


def test_every_command_and_option_is_in_the_manual(cli):
    pages = sorted(prefix().glob("share/man/man1/*"))
    manual = subprocess.check_output(["man", "-l", *pages], env=cli.env | {"MANWIDTH": "200"}, text=True)
    # A command's part runs from its heading to the next heading.
    parts = re.findall(r"(?ms)^   (wks .*?)(?=^ {0,3}\S|\Z)", manual)
    listing = cli("--help").out.partition("Commands:\n")[2]
    commands = re.findall(r"(?m)^  ([a-z]+(?: [a-z]+)?)  ", listing)
    assert "help" in commands

    missing = []
    for command in commands:
        part = "".join(p for p in parts if re.match(rf"wks {command}\b", p))
        options = re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)", cli(*command.split(), "--help").out)
        wanted = {command, *(word for pair in options for word in pair)} - {"", "-h", "--help"}
        missing += [f"{command}: {word}" for word in wanted if not re.search(rf"\s{word}(?![\w-])", part)]
    assert missing == []
