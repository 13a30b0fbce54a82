"""Calls, streams and events."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, Literal, Self

from pillion import _native as native
from pillion._handlers import Call, Registration, Workers, awaitable, parent
from pillion._loop import finish, hub, next_batch
from pillion._native import Message

Kind = Literal["agent", "tool"]


class Bus:
    """Carries calls, streams and events: in this process, or over the NATS server at `nats`.

    Open it with `async with`. Payloads are JSON values. What is sent from within a handler takes
    on that call's run, session and trace.
    """

    def __init__(
        self,
        nats: str | None = None,
        *,
        agent_id: str = "pillion",
        tenant: str | None = None,
        prefix: str | None = None,
    ) -> None:
        self._settings = (nats, agent_id, tenant, prefix)
        self._registrations: set[Registration] = set()
        self._readers: set[Events] = set()

    @cached_property
    def _native(self) -> native.Bus:
        raise RuntimeError("the bus is not open: use it, or its node, within `async with`")

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> Self:
        """Opens the bus, for a program that cannot use `async with`."""
        self._native = await finish(native.connect(*self._settings))
        return self

    async def close(self, grace: float = 25) -> None:
        """Refuses new runs, gives open ones `grace` seconds, and cancels what is left."""
        try:
            if "_native" in vars(self):
                await finish(self._native.close(grace))
        finally:
            self._release()

    async def invoke(
        self,
        target: str,
        payload: Any = None,
        *,
        timeout: float | None = None,
        session: str | None = None,
        run: str | None = None,
        traceparent: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Any:
        """Calls `target`, and gives the payload of its last frame. A failure raises `Error`."""
        message = Message(None, payload, session, traceparent, metadata)
        return await finish(self._native.invoke(target, message, parent.get(), run, timeout))

    async def stream(
        self,
        target: str,
        payload: Any = None,
        *,
        timeout: float | None = None,
        idle_timeout: float | None = None,
        session: str | None = None,
        run: str | None = None,
        traceparent: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AsyncGenerator[Message, None]:
        """Calls `target`, and gives every frame. An error frame raises `Error`.

        Leaving the loop early cancels the call.
        """
        message = Message(None, payload, session, traceparent, metadata)
        call = self._native.stream(target, message, parent.get(), run, timeout, idle_timeout)
        frames = await finish(call)
        try:
            while batch := await next_batch(frames):
                last = batch.pop()
                for frame in batch:
                    yield frame
                last._raise_error()
                yield last
        finally:
            frames.close()

    async def publish(
        self,
        event_type: str,
        payload: Any = None,
        *,
        session: str | None = None,
        traceparent: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Sends an event to whoever subscribes to its type, at most once."""
        message = Message(event_type, payload, session, traceparent, metadata)
        await finish(self._native.publish(message, parent.get()))

    async def serve(
        self,
        name: str,
        handler: Callable[[Call], Any],
        *,
        kind: Kind = "agent",
        description: str = "",
        input_schema: dict[str, Any] | None = None,
        timeout: float | None = None,
        concurrency: int | None = None,
    ) -> Registration:
        """Serves the target `name`. What `handler` returns is the last frame's payload.

        Calls overlap. A call that is cancelled or runs out of time cancels its handler.
        """
        handle = awaitable(handler)

        def answer(call: native.Call) -> Awaitable[Any]:
            parent.set(call)
            return handle(Call(call))

        target = {
            "name": name,
            "kind": kind,
            "description": description,
            "input_schema": input_schema,
            "timeout": timeout,
            "concurrency": concurrency,
        }
        served = self._native.serve(target, hub().inbox, Workers(answer))
        return Registration(await finish(served), self._registrations)

    async def subscribe(
        self,
        pattern: str,
        handler: Callable[[Message], object],
        *,
        queue_group: str | None = None,
        concurrency: int = 1,
    ) -> Registration:
        """Hands each event whose type matches `pattern` to `handler`, by default one at a time.

        `*` stands for one word, and a last `>` for one or more. The subscribers of a `queue_group`
        share its events. A handler's errors are logged, and never reach the publisher.
        """
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        handle = awaitable(handler)

        async def take(call: native.Call) -> None:
            parent.set(call)
            await handle(call.message)

        workers = Workers(take, concurrency)
        subscribed = self._native.subscribe(pattern, queue_group, concurrency, hub().inbox, workers)
        return Registration(await finish(subscribed), self._registrations)

    @asynccontextmanager
    async def events(
        self, pattern: str, *, queue_group: str | None = None
    ) -> AsyncIterator["Events"]:
        """Subscribes for the length of an `async with`, and gives the events to iterate over."""
        events = Events(await finish(self._native.events(pattern, queue_group)))
        self._readers.add(events)
        try:
            yield events
        finally:
            self._readers.discard(events)
            events._close()

    def targets(self) -> list[dict[str, Any]]:
        """The `name`, `kind`, `description` and `input_schema` of each target served here."""
        return self._native.targets()

    def _unregister(self) -> None:
        for registration in list(self._registrations):
            registration.close()

    def _release(self) -> None:
        self._unregister()
        for events in self._readers:
            events._end()
        vars(self).pop("_native", None)


class Events:
    """A subscription's events, in order. A wait for the next can be cancelled without a loss."""

    def __init__(self, batches: native.Operation[list[Message]]) -> None:
        self._batches = batches
        self._arrived: deque[Message] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        if not self._arrived:
            self._arrived.extend(await next_batch(self._batches))
        if not self._arrived:
            raise StopAsyncIteration
        return self._arrived.popleft()

    def _end(self) -> None:
        """Ends after the events that have arrived."""
        while self._batches.poll(None) and self._batches.result:
            self._arrived.extend(self._batches.result)
        self._close()

    def _close(self) -> None:
        self._batches.close()
        hub().wake(self._batches.id)
