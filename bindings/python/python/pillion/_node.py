"""A node inside the Python process."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from pillion import _agent
from pillion import _native as native
from pillion._bridge import Factory, Lives
from pillion._bus import Bus
from pillion._handlers import Registration, Workers
from pillion._loop import finish, hub
from pillion._record import Record

Path = str | os.PathLike[str]
Config = Mapping[str, Any] | Path


class Node(Record):
    """A bus with its bridges, its record and its HTTP doors. Run it with `async with`.

    `config` is the path of a `pillion.yaml`, or its content as a dict; `agent` replaces the one
    that it names. The record is kept in the folder `data`, or else in memory. The doors are served
    only if `listen` gives a `HOST:PORT`. `bridge_types` adds types that the config may use.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        agent: str | None = None,
        data: Path | None = None,
        listen: str | None = None,
        no_auth: bool = False,
        drain_timeout: float = 25,
        bridge_types: Mapping[str, Factory] | None = None,
    ) -> None:
        self.bus = Bus()
        self._bridge_types = bridge_types or {}
        inline = dict(config) if isinstance(config, Mapping) else {}
        self._settings = {
            "config": json.dumps(inline, default=os.fspath, ensure_ascii=False, allow_nan=False),
            "file": None if isinstance(config, Mapping) else config,
            "agent": agent,
            "data": data,
            "listen": listen,
            "no_auth": no_auth,
            "drain_timeout": drain_timeout,
        }

    @cached_property
    def _native(self) -> native.Node:
        raise RuntimeError("the node is not running: use it within `async with`")

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> Self:
        """Checks every setting, and then starts. For a program that cannot use `async with`."""
        types = {kind: Workers(Lives(make).take) for kind, make in self._bridge_types.items()}
        self._native = await finish(native.start(self._settings, hub().inbox, types))
        self._record = self._native.record()
        self.bus._native = self._native.bus()
        return self

    async def close(self) -> None:
        """Refuses new runs, lets accepted ones finish, stops the bridges and flushes the record."""
        try:
            if "_native" in vars(self):
                await finish(self._native.close())
        finally:
            self.bus._release()
            vars(self).pop("_native", None)
            vars(self).pop("_record", None)

    @property
    def url(self) -> str | None:
        """Where the doors are, if the node listens."""
        return self._native.url

    def bridges(self) -> list[dict[str, Any]]:
        """Each bridge's `name`, `type`, `health` and `last_error`."""
        return self._native.bridges()

    async def serve_agent(
        self,
        agent: _agent.Agent,
        name: str | None = None,
        *,
        description: str = "",
        timeout: float = 600,
        concurrency: int | None = None,
    ) -> Registration:
        """Serves a LangGraph graph, or a function from a task's text to the answer's.

        A function with a second parameter gets an `Observer`. Without a `name` it is served as the
        node's `agent`, which is the one that evaluators reach.
        """
        name = name or self._native.agent
        if name is None:
            raise ValueError("give the agent a name, here or as the node's `agent`")
        return await self.bus.serve(
            name,
            _agent.handler(agent, self._native.report),
            description=description,
            input_schema=native.agent_schema(),
            timeout=timeout,
            concurrency=concurrency,
        )

    async def wait_for_signal(self) -> None:
        """Returns at the first SIGINT or SIGTERM. It must run on the main thread."""
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        for number in before:
            loop.add_signal_handler(number, stop.set)
        try:
            await stop.wait()
        finally:
            for number, handler in before.items():
                loop.remove_signal_handler(number)
                signal.signal(number, handler or signal.SIG_DFL)


def serve_target(
    agent: _agent.Agent,
    name: str = "agent",
    *,
    config: Config | None = None,
    data: Path = ".pillion",
    listen: str = "127.0.0.1:7700",
) -> None:
    """Serves `agent` to evaluators and on every other door, until SIGINT or SIGTERM."""

    async def serve() -> None:
        async with Node(config, agent=name, data=data, listen=listen) as node:
            await node.serve_agent(agent)
            print(f"pillion: serving {name} on {node.url}; token in {data}", file=sys.stderr)
            await node.wait_for_signal()

    asyncio.run(serve())
