"""Bridges that are written in Python."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pillion import _native as native
from pillion._bus import Bus
from pillion._error import Error
from pillion._handlers import parent


@dataclass(frozen=True)
class BridgeSpec:
    """One entry of the config's `bridges`, with its secrets resolved."""

    name: str
    type: str
    config: dict[str, Any] = field(repr=False)
    mappings: dict[str, Any]


class BridgeContext:
    """A bridge's place on the node. What is served or subscribed on `bus` ends with this life."""

    def __init__(self, name: str, bus: Bus, succeeded: Callable[[], None]) -> None:
        self.name = name
        self.bus = bus
        self._succeeded = succeeded

    def succeeded(self) -> None:
        """Says that the bridge has just done its work, which clears its failures."""
        self._succeeded()


class Bridge:
    """Puts something outside on the bus. One life is `start`, `run`, `stop`.

    After a failure it gets another, with backoff, unless it raised an `Error` with the code
    `INVALID_REQUEST` or `AUTH_FAILURE`.
    """

    async def start(self, context: BridgeContext) -> None:
        """Connects and registers handlers."""

    async def run(self, context: BridgeContext) -> None:
        """Does the bridge's own work. Returning ends this life; a shutdown cancels it."""
        await asyncio.Future()

    async def stop(self) -> None:
        """Lets go of what `start` took, also after one that failed or was cancelled."""


Factory = Callable[[BridgeSpec], Bridge]


class Lives:
    """Takes the steps that a node's supervisor asks of the bridges of one type."""

    def __init__(self, factory: Factory) -> None:
        self._factory = factory
        self._bridges: dict[str, Bridge] = {}
        self._lives: dict[str, tuple[BridgeContext, asyncio.Task[Any] | None]] = {}

    async def take(self, step: native.Step) -> None:
        parent.set(None)
        spec = BridgeSpec(**step.spec)
        name = spec.name
        if step.action == "create":
            self._bridges[name] = self._create(spec)
        elif step.action == "start":
            bus = Bus()
            bus._native = step.bus()
            context = BridgeContext(name, bus, step.succeeded)
            self._lives[name] = context, asyncio.current_task()
            await self._bridges[name].start(context)
        elif step.action == "run":
            context, _ = self._lives[name]
            self._lives[name] = context, asyncio.current_task()
            await self._bridges[name].run(context)
        elif name in self._lives:
            context, last_step = self._lives.pop(name)
            context.bus._unregister()
            # It has been cancelled, and may still be cleaning up.
            await asyncio.wait([last_step] if last_step else [])
            await self._bridges[name].stop()

    def _create(self, spec: BridgeSpec) -> Bridge:
        try:
            return self._factory(spec)
        except KeyError as missing:
            raise Error(f"{missing} is missing", "INVALID_REQUEST") from missing
        except ValueError as wrong:
            raise Error(str(wrong), "INVALID_REQUEST") from wrong
