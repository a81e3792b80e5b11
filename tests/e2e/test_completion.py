"""Completion: Tab in the real shells, which find the installed scripts by themselves, and what wks tells them."""

import re
import termios

import pytest

from support import host
from support.wks import prefix

SHARE = prefix() / "share"
STARTS = {
    "bash": (["bash", "--norc", "--noprofile"], "source /usr/share/bash-completion/bash_completion"),
    "bare-bash": (["bash", "--norc", "--noprofile"], 'eval "$(wks completion bash)"'),
    "zsh": (["zsh", "-f"], f"bindkey -e; fpath+=('{SHARE}/zsh/site-functions'); autoload compinit; compinit -uD"),
    "fish": (["fish"], "true"),
}
HOSTILE = "x$(touch ran)`touch ran`(touch ran)"


class Shell:
    def __init__(self, wks, name, home):
        argv, load = STARTS[name]
        (home / ".local/share/fish/generated_completions").mkdir(parents=True)  # or fish reads every man page
        self.terminal = wks.terminal(argv, columns=250, env={"XDG_DATA_DIRS": str(SHARE)})
        self.send(f"{load}; printf 'mark%s\\n' 1\r")
        self.terminal.expect("mark1", timeout=60)

    def send(self, keys):
        host.wait_until(lambda: not self.terminal.modes()[3] & termios.ICANON, "the line editor")
        self.terminal.send(keys)

    def words(self, keys):
        """Types the keys, and returns the words of the line as a command would get them."""
        self.send(f"{keys}\x05 END\x01printf '<%s>' \r")
        return self.terminal.expect(r"<wks><(.*)><END>", timeout=60)[1].split("><")


def offers(wks, *words):
    return [line.split("\t")[0] for line in wks("complete", "--", *words).out.splitlines()[1:]]


@pytest.mark.tiers("ns")
def test_tab_in_every_shell(wks, repo, tmp_path):
    wks("run", "--name", "nightly", "--keep", "--", "true", HOSTILE, "\x1b]0;title\x07")
    run = wks("show", "--json").json()
    wks("checkpoint", "nightly", "before-edit")
    wks("secret", "add", "MADE_UP_TOKEN", "--host", "example.test", "--from-env", "MADE_UP")
    repo.write("some notes.txt", "")
    repo.write("notes.txt", "")
    repo.write("output/a", "")
    repo.write("outline.txt", "")
    repo.write(f"{HOSTILE}.txt", "")
    for recipe in ("backend", HOSTILE):
        repo.write(f".devcontainer/{recipe}/devcontainer.json", "{}")
    cases = {
        "rollb\t": ["rollback"],
        "net al\t@np\t": ["net", "allow", "@npm"],
        "run --isol\tem\t": ["run", "--isolation", "emulated"],
        "trace --format=asc\t--kind outp\tnig\t": ["trace", "--format=asciicast", "--kind", "output", "nightly"],
        f"show {run['id'][:6]}\t": ["show", run["id"]],
        "rollback nightly bef\t": ["rollback", "nightly", "before-edit"],
        "run --secret MAD\t--recipe back\t": ["run", "--secret", "MADE_UP_TOKEN", "--recipe", "backend"],
        "cp nig\t/tmp/a som\t": ["cp", "nightly:/tmp/a", "some notes.txt"],
        "artifacts last out\ta": ["artifacts", "last", "output/a"],
        "run --include=not\t": ["run", "--include=notes.txt"],
        "run --recipe x\t": ["run", "--recipe", f"{HOSTILE}.txt"],
        "run --env=A=b -- whoam\t": ["run", "--env=A=b", "--", "whoami"],
        "exec nightly -- cat not\t": ["exec", "nightly", "--", "cat", "notes.txt"],
        "rollb last" + "\x02" * 5 + "\t": ["rollback", "last"],
    }
    for name in STARTS:
        (tmp_path / name).mkdir()
        wks.env["HOME"] = str(tmp_path / name)
        shell = Shell(wks, name, tmp_path / name)
        for keys, expected in cases.items():
            assert shell.words(f"wks {keys}") == expected, name
        shell.send("wks stop \t\t")
        shell.terminal.expect(run["id"], timeout=60)
        assert "title\x07" not in shell.terminal.output
        shell.terminal.close()
        assert not (repo.path / "ran").exists(), name
    wks("stop", "nightly")


def test_every_command_and_flag_of_the_help_is_offered(cli):
    names = re.findall(r"^  ([\w-]+(?: [\w-]+)*)  ", cli("--help").out, re.M)
    assert set(offers(cli, "")) == set(offers(cli, "help", "")) == {name.split()[0] for name in names}
    for words in map(str.split, names):
        assert words[-1] in offers(cli, *words[:-1], words[-1][0])
        flags = re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", cli(*words, "--help").out, re.M)
        assert offers(cli, *words, "-") == [*flags, "--help"]
        offers(cli, *words, "")
    assert sorted(path.name for path in cli.home.rglob("*")) == ["cache", "images"]


@pytest.mark.parametrize(
    "line, answer",
    [
        ("run -q make -", "command 2"),
        ("run -qe A=1 -- ", "command 4"),
        ("run --tool ", "command 2"),
        ("continue last -- git ", "command 3"),
        ("exec last ", "nothing --"),
        ("diff last -- a ", "files"),
        ("why ", "files last"),
        ("rm a b ", "nothing last"),
        ("show last ", "nothing"),
        ("cp last:", "nothing"),
        ("completion ", "nothing bash zsh fish"),
        ("init --recipe no", "nothing node"),
        ("db diff --service ", "nothing redis"),
        ("run -e WKS_H", "nothing WKS_HOME"),
        ("run --name ", "nothing"),
        ("run --no-such=", "nothing"),
        ("no-such ", "nothing"),
        ("--v", "nothing --version"),
    ],
)
def test_the_place_in_the_line_decides(cli, line, answer):
    cli.configure(services={"redis": {}})
    lines = cli("complete", "--", *line.split(" ")).out.splitlines()
    assert " ".join(line.split("\t")[0] for line in lines) == answer


def test_damaged_files_are_no_error(cli):
    (cli.home / "state").mkdir()
    for name in ("state/wks.db", "config.json"):
        (cli.home / name).write_text("damaged" * 100)
    for words in (["rollback", "a", ""], ["db", "diff", "--service", ""], ["cp", ""]):
        assert cli("complete", "--", *words).err == "" and offers(cli, *words) == []
