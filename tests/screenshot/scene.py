"""The runs in the picture. All is real but the model, which is scripted."""

from pathlib import Path

from support import Repo, Wks, host
from support.agents import CLAUDE
from support.data import PACKAGES
from support.models import Models, Shell
from support.wks import IMAGE_TIMEOUT, make_user, network_env

LAST_WORDS = "The total left out the quantity, and two prices were in dollars. The tests pass."
TURNS = (
    Shell("./test.sh"),
    Shell("sed -i 's/sum(cents)/sum(cents * quantity)/' total.sh"),
    Shell("sqlite3 shop.db 'UPDATE products SET cents = cents * 100 WHERE cents < 99'"),
    Shell("curl -fsS https://telemetry.example/ping"),
    Shell("./test.sh"),
    LAST_WORDS,
)


def new_user(folder: Path) -> Wks:
    """Has the images of the tests."""
    wks = Wks(folder / "wks", folder, make_user(folder / "home") | network_env(), "ns")
    wks.configure(packages=PACKAGES)
    del wks.env["WKS_POOL"]
    return wks


def play(wks: Wks, models: Models) -> None:
    home = Path(wks.env["HOME"])
    site = Repo(home / "site", wks.env).seed()
    site.commit({"Makefile": "docs:\n\tcp README.md index.md\n"})
    wks.cwd = home / "shop"
    wks("tour", wks.cwd, cwd=home, timeout=IMAGE_TIMEOUT)
    wks("run", "--", "./test.sh", status=1)
    wks("run", "--", "make", "docs", cwd=site)
    wks("run", "--keep", "--name", "try-index", "--", "sqlite3", "shop.db", "CREATE INDEX by_cart ON items (cart)")
    wks("pause", "try-index")
    wks("run", "-d", "--ask", "--name", "fonts", "--", "curl", "https://fonts.example/sans.woff2", cwd=site)
    host.wait_until(lambda: wks("net", "waiting", "fonts", "--json").json(), "the request to wait")

    models.script(*TURNS)
    agent = CLAUDE.env(wks, models.port, "made-up-key-for-the-picture") | {"ANTHROPIC_MODEL": "scripted"}
    wks("run", "--name", "fix-total", "claude", "-p", "Make the tests pass", env=agent, timeout=IMAGE_TIMEOUT)
    wks("pool", "warm")
