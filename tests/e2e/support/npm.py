"""Programs from npm, installed once into the cache that outlasts the tests."""

import os
import subprocess
import tempfile
from pathlib import Path

from . import host

# What npm may need to reach its registry, besides host.NETWORK_VARIABLES.
VARIABLES = ("NODE_EXTRA_CA_CERTS", "npm_config_registry", "NPM_CONFIG_REGISTRY")


def install(package: str, version: str) -> Path:
    """Returns the folder of the package's programs. Its install scripts are not run."""
    folder = Path(os.environ["WKS_TEST_CACHE"], "npm", f"{package.replace('/', '+')}@{version}")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        work = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            flags = [f"--prefix={work}/new", f"--cache={work}/cache", "--ignore-scripts", "--no-audit", "--no-fund"]
            done = subprocess.run(["npm", "install", *flags, f"{package}@{version}"], capture_output=True, timeout=600)
            assert done.returncode == 0, done.stderr.decode(errors="replace")
            try:
                (work / "new").rename(folder)
            except OSError:
                assert folder.exists(), "only another test that installed it meanwhile may be in the way"
        finally:
            host.remove_tree(work)
    return folder / "node_modules/.bin"
