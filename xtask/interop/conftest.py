"""Fixtures for every suite, and the rules on what a run may leave out."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from openagentio import Bus, NATSDriver

from harness.lab import PATIENCE, Lab
from harness.peers import start_nats
from harness.postgres import Postgres

LEFT_OUT = pytest.StashKey[set[str]]()
LAB = pytest.StashKey[Lab]()


@pytest.fixture
def lab(request: pytest.FixtureRequest) -> Iterator[Lab]:
    """Starts processes for one test. If the test fails, their output is shown."""
    with Lab() as lab:
        request.node.stash[LAB] = lab
        yield lab


@pytest.fixture(params=["2.9", "newest"])
def nats_version(request: pytest.FixtureRequest) -> str:
    """Runs the test once for the oldest supported server and once for the newest."""
    return str(request.param)


@pytest.fixture
def nats(lab: Lab, nats_version: str) -> str:
    """The URL of a fresh NATS server."""
    return start_nats(lab, nats_version)


@pytest.fixture
def postgres(lab: Lab) -> Postgres:
    """A fresh PostgreSQL server."""
    return Postgres(lab)


@pytest.fixture
async def connect_sdk(nats: str) -> AsyncIterator[Callable[..., Awaitable[Bus]]]:
    """Connects buses of OpenAgentIO's SDK to `nats`, each in the tenant given."""
    async with AsyncExitStack() as stack:

        async def connect(tenant: str = "") -> Bus:
            driver = NATSDriver(nats, connect_timeout=PATIENCE)
            bus = Bus(agent_id="sdk", transport=driver, tenant=tenant, default_timeout=PATIENCE)
            await bus.connect()
            stack.push_async_callback(bus.close)
            return bus

        yield connect


@pytest.fixture
async def sdk(connect_sdk: Callable[..., Awaitable[Bus]]) -> Bus:
    """A bus of OpenAgentIO's SDK on `nats`."""
    return await connect_sdk()


@pytest.fixture(scope="session")
def shared(pytestconfig: pytest.Config) -> Path:
    """The folder given as `--shared`."""
    return Path(pytestconfig.getoption("shared"))


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--shared", help="the folder of shared data")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    named = {Path(arg).name for arg in config.args}
    left_out = config.stash[LEFT_OUT] = set()
    for item in list(items):
        suite = item.path.stem.removeprefix("test_")
        if item.get_closest_marker("opt_in") and item.path.name not in named:
            left_out.add(f"{suite}: it runs only when named")
        elif "shared" in getattr(item, "fixturenames", ()) and not config.getoption("shared"):
            left_out.add(f"{suite}: the tests that need --shared PATH")
        else:
            continue
        items.remove(item)
        config.hook.pytest_deselected(items=[item])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"an interop test may not be skipped: {report.longrepr}"
    if report.failed and report.when != "teardown" and LAB in item.stash:
        report.sections.append(("Processes", item.stash[LAB].report()))
    return report


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    for reason in sorted(config.stash.get(LEFT_OUT, set())):
        terminalreporter.write_line(f"LEFT OUT {reason}", yellow=True, bold=True)
