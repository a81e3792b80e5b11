"""Fixtures of the end-to-end tests. Run them with `make test-e2e T='-k NAME'` or `T=test_FILE.py`.

A template costs a boot, and is keyed by the repo's path and the run's resources. So prefer `wks` with
`repo`, which share one template among all tests:

    def test_reads_a_file(wks, repo):
        repo.write("a.txt", "one\\n")
        assert wks.sh("cat a.txt").out == "one\\n"
        assert "no-such" in wks("run", "--", "no-such", status=127).err
"""

import os
import secrets
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import Repo, Wks, host  # noqa: E402
from support.models import mock_models  # noqa: E402
from support.network import Network  # noqa: E402
from support.registry import running_registry  # noqa: E402
from support.servers import Servers  # noqa: E402
from support.wks import make_user  # noqa: E402

NO_SHARED = "there is no ../shared/devcontainers"


def pytest_configure(config):
    if "WKS_TEST_PREFIX" not in os.environ or os.getuid() == 0:
        raise pytest.UsageError("run these tests with `make test-e2e`, which starts them as an ordinary user")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def tier_of(item):
        return item.callspec.params.get("tier") if hasattr(item, "callspec") else None

    def applies(item) -> bool:
        only = item.get_closest_marker("tiers")
        return not only or not tier_of(item) or tier_of(item) in only.args

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
    for item in items:
        slow = item.get_closest_marker("slow_when_emulated") and not item.get_closest_marker("essential")
        if slow and tier_of(item) == "emulated":
            item.add_marker("slow")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    fail_skip_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector):
    fail_skip_in_ci((yield).get_result())


def fail_skip_in_ci(report):
    excused = any(f"Skipped: {why}" in str(report.longrepr) for why in ("KVM is ", NO_SHARED))
    if os.environ.get("CI") == "true" and report.skipped and not excused:
        report.outcome = "failed"
        report.longrepr = f"only tests of KVM and of ../shared may be skipped in CI: {report.longrepr}"
        vars(report).pop("wasxfail", None)


@pytest.fixture(scope="session")
def source_dir() -> Path:
    """A copy of wks's own sources, without .git and build."""
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def devcontainers() -> list[Path]:
    """Folders with real devcontainer files, which are not part of the project. Never run what they say."""
    top = Path(os.environ["WKS_TEST_SHARED"], "devcontainers")
    if not top.is_dir():
        pytest.skip(NO_SHARED)
    folders = sorted(path.parent for path in top.glob("*/devcontainer.json"))
    assert folders
    return folders


@pytest.fixture(scope="session")
def shared_dir(tmp_path_factory) -> Path:
    return tmp_path_factory.mktemp("shared", numbered=False)


@pytest.fixture(scope="session", params=host.chosen_tiers())
def tier(request) -> str:
    """Runs a test once on each tier; WKS_TEST_TIERS narrows them."""
    if reason := host.why_unusable(request.param):
        pytest.skip(reason)
    return request.param


@pytest.fixture(scope="session")
def image(tier, shared_dir) -> None:
    """Builds the default image if the cache lacks it, and the template that `repo` uses."""
    env = make_user(shared_dir / "home")
    Wks(shared_dir / tier, Repo(shared_dir / "repo", env).seed(), env, tier).build_image()


@pytest.fixture(autouse=True)
def leave_nothing(tmp_path):
    """Ends the processes that a test started, and removes its folder."""
    earlier = frozenset(process.pid for process in host.processes())
    yield
    host.end_descendants(spare=earlier)
    host.remove_tree(tmp_path)


@pytest.fixture
def env(shared_dir) -> dict[str, str]:
    """The whole environment of a made-up user, whose HOME is new and holds a git identity."""
    return make_user(shared_dir / "home")


@pytest.fixture
def repo(shared_dir, env) -> Repo:
    """A new repo on `main` with README.md committed, always at the same path. repo.init() empties it."""
    return Repo(shared_dir / "repo", env).seed()


@pytest.fixture
def make_repo(tmp_path, env):
    """make_repo(name) is like `repo` at a new path, so the first run in it costs a boot."""
    return lambda name="project": Repo(tmp_path / name, env).seed()


@pytest.fixture
def fresh_repo(make_repo) -> Repo:
    return make_repo()


@pytest.fixture
def make_wks(tmp_path, env):
    """make_wks(home, cwd, tier) is a runner with the given WKS_HOME."""
    made = []

    def make(home, cwd=tmp_path, tier=None) -> Wks:
        made.append(Wks(home, cwd, env, tier))
        return made[-1]

    yield make
    for runner in made:
        runner.close()


@pytest.fixture
def wks(make_wks, shared_dir, repo, tier, image) -> Wks:
    """Runs wks in `repo`, on `tier`. It has no runs, settings or trust, but keeps earlier templates."""
    runner = make_wks(shared_dir / tier, repo, tier)
    runner.forget()
    return runner


@pytest.fixture
def fresh_wks(make_wks, tmp_path, repo, tier, image) -> Wks:
    """Like `wks`, with no templates either."""
    return make_wks(tmp_path / "fresh-wks", repo, tier)


@pytest.fixture
def cli(make_wks, tmp_path) -> Wks:
    """For tests that start no sandbox: an empty WKS_HOME, no tier, and tmp_path as the folder."""
    return make_wks(tmp_path / "wks-home")


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def models():
    """The model APIs on loopback, with no turn scripted yet."""
    with mock_models() as server:
        yield server


@pytest.fixture
def net(wks, servers) -> Network:
    """`wks` with the servers on loopback, which have seen no request and accept a new made-up token."""
    return Network(wks, servers, f"made-up-{secrets.token_hex(16)}")
