"""Runs native operations and jobs on an asyncio event loop."""

import asyncio
import contextvars
import itertools
import os
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pillion import _native

T = TypeVar("T")

# After this many operations that needed no wait, other tasks and Ctrl-C get a turn.
_TURN = 128
_ready = itertools.count(1)

os.register_at_fork(after_in_child=_native.forked)


class Hub:
    """An event loop's inbox. The loop keeps it alive, as the owner of a reader."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.inbox = _native.Inbox()
        # The task that works on each job, by the job's id.
        self.tasks: dict[int, asyncio.Task[Any]] = {}
        self._waiters: dict[int, asyncio.Future[None]] = {}
        # An empty context, or the reader would keep its first user's variables for good.
        contextvars.Context().run(loop.add_reader, self.inbox.fileno(), self._dispatch)

    async def wait(self, operation: _native.Operation[Any]) -> None:
        """Waits for the operation's next result. Cancelling this loses nothing."""
        key = operation.id
        if key in self._waiters:
            raise RuntimeError("another task is already reading this")
        try:
            while not operation.poll(self.inbox):
                waiter = self._waiters[key] = self.loop.create_future()
                await waiter
        finally:
            self._waiters.pop(key, None)

    def wake(self, key: int) -> None:
        waiter = self._waiters.get(key)
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    def _dispatch(self) -> None:
        woken, jobs, abandoned = self.inbox.take()
        for key in woken:
            self.wake(key)
        for callback, job, argument in jobs:
            callback(job, argument)
        for key in abandoned:
            if task := self.tasks.pop(key, None):
                task.cancel()


_hubs: WeakValueDictionary[asyncio.AbstractEventLoop, Hub] = WeakValueDictionary()


def hub() -> Hub:
    """The hub of the running loop."""
    loop = asyncio.get_running_loop()
    return _hubs.get(loop) or _hubs.setdefault(loop, Hub(loop))


async def finish(operation: _native.Operation[T]) -> T:
    """The operation's result. Cancelling this cancels the operation."""
    try:
        if not operation.poll(None):
            await hub().wait(operation)
        elif not next(_ready) % _TURN:
            await asyncio.sleep(0)
        return operation.result
    finally:
        operation.close()


async def next_batch(batches: _native.Operation[list[_native.Message]]) -> list[_native.Message]:
    """The messages that have arrived, or none at the end. Cancelling this loses nothing."""
    if not next(_ready) % _TURN:
        await asyncio.sleep(0)
    await hub().wait(batches)
    return batches.result or []
