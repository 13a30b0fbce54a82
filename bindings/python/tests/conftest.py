"""`cargo xtask interop python` runs these tests on the installed wheel, with NATS_URL set."""

import os
import uuid
from collections.abc import AsyncIterator

import pytest

from pillion import Bus


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(params=["memory", "nats"])
async def buses(request: pytest.FixtureRequest) -> AsyncIterator[tuple[Bus, Bus]]:
    """A bus to serve on and one to call from: the same in memory, and two connections on NATS."""
    if request.param == "memory":
        async with Bus() as bus:
            yield bus, bus
        return
    url, tenant = os.environ["NATS_URL"], uuid.uuid4().hex
    async with Bus(url, tenant=tenant) as server, Bus(url, tenant=tenant) as caller:
        yield server, caller
