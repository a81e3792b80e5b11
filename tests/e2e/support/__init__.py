"""What the end-to-end tests and the benchmarks share."""

from .host import Process, processes, read_line, wait_until
from .repo import Repo
from .terminal import Terminal
from .wks import Result, Wks

__all__ = ["Process", "Repo", "Result", "Terminal", "Wks", "processes", "read_line", "wait_until"]
