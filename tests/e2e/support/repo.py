"""Builds git repositories for tests."""

import os
import subprocess
from pathlib import Path
from typing import Mapping, Optional, Union

from . import host

Content = Union[str, bytes]


class Repo:
    """A working tree. `repo / "a/b"` is a Path in it, and a Repo serves wherever a path does."""

    def __init__(self, path: Path, env: Mapping[str, str]):
        self.path = path
        self.env = dict(env)

    def __fspath__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: Content) -> Path:
        return self.path / os.fsdecode(name)

    def init(self, *options: str) -> "Repo":
        """Empties the folder and makes it a repo with no commit, on `main`."""
        host.remove_tree(self.path)
        self.path.mkdir(parents=True)
        self.git("init", "-q", *options)
        return self

    def seed(self) -> "Repo":
        """Like init(), with one commit that holds README.md."""
        self.init().commit({"README.md": "hello\n"}, "first")
        return self

    def git(self, *args: Union[Content, os.PathLike], check: bool = True, input: bytes = b"") -> str:
        """Returns git's output without its last newline."""
        done = subprocess.run(
            ["git", *args], cwd=self.path, env=self.env, input=input, capture_output=True, timeout=300
        )
        assert done.returncode == 0 or not check, f"git {args}: {os.fsdecode(done.stderr)}"
        return os.fsdecode(done.stdout).removesuffix("\n")

    def write(self, name: Content, content: Content = "", mode: Optional[int] = None) -> Path:
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(content))
        if mode is not None:
            path.chmod(mode)
        return path

    def read(self, name: Content) -> str:
        return os.fsdecode((self / name).read_bytes())

    def commit(self, files: Optional[Mapping[str, Content]] = None, message: str = "change") -> str:
        """Writes the files, commits the whole working tree and returns the commit's id."""
        for name, content in (files or {}).items():
            self.write(name, content)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def status(self) -> str:
        return self.git("status", "--porcelain")

    def files(self) -> dict[str, Content]:
        """Everything outside .git: a file's bytes, or a symlink's target as text."""
        found: dict[str, Content] = {}
        for path in self.path.rglob("*"):
            name = path.relative_to(self.path)
            if ".git" in name.parts:
                continue
            if path.is_symlink():
                found[str(name)] = os.readlink(path)
            elif path.is_file():
                found[str(name)] = path.read_bytes()
        return found
