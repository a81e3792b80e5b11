"""The real agent CLIs, from their makers' npm packages."""

from pathlib import Path
from typing import NamedTuple

from . import host, npm


class Agent(NamedTuple):
    name: str
    package: str
    version: str
    key_variable: str
    url_variable: str
    url_path: str
    headless: tuple[str, ...]  # the prompt follows

    def folder(self) -> Path:
        """Where its program is."""
        programs = npm.install(self.package, self.version)
        # Claude Code's install script, which is not run, would put its binary among the programs.
        return programs.parent / f"{self.package}-linux-x64" if self.name == "claude" else programs

    def env(self, wks, port: int, key: str) -> dict[str, str]:
        """For a user who has installed it, and points it at a server on loopback."""
        return {
            "PATH": f"{Path(wks.binary).parent}:{self.folder()}:{host.SYSTEM_PATH}",
            self.key_variable: key,
            self.url_variable: f"http://127.0.0.1:{port}{self.url_path}",
        }


CLAUDE = Agent("claude", "@anthropic-ai/claude-code", "2.1.358", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "", ("-p",))
CODEX = Agent("codex", "@openai/codex", "0.177.3", "OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1", ("exec",))
GEMINI = Agent("gemini", "@google/gemini-cli", "0.72.0", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "", ("-p",))
