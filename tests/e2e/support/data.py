"""For the tests of database services."""

import json
from typing import Any

from .repo import Repo

# Every test names all of them, so that one image serves any choice of services.
PACKAGES = ["postgresql", "redis-server", "sqlite3"]


def services(repo: Repo, settings: dict[str, Any] = {}, **named: dict[str, Any]) -> None:
    """Writes the repo's devcontainer.json, as in services(repo, postgres={"seed": "seed.sql"})."""
    wks = {"packages": PACKAGES, "services": named, **settings}
    repo.write(".devcontainer/devcontainer.json", json.dumps({"customizations": {"wks": wks}}))
