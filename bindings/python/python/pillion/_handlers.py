"""How Python functions answer calls and take events."""

import asyncio
import contextvars
import functools
import inspect
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from queue import SimpleQueue
from traceback import TracebackException
from typing import Any, Generic, Self, TypeVar

from pillion import _native
from pillion._error import Error
from pillion._loop import finish, hub
from pillion._native import Message

A = TypeVar("A")

log = logging.getLogger("pillion")

# The call or event that is being handled. Tasks and `asyncio.to_thread` carry it along.
parent: contextvars.ContextVar[_native.Call | None] = contextvars.ContextVar("call", default=None)

# Starting a thread costs more than most handlers do, so some stay, each waiting on its own queue.
_SPARE_THREADS = 32
_idle: list[SimpleQueue[Callable[[], None]]] = []


class Call:
    """A handler's side of one call."""

    __slots__ = ("_native",)

    def __init__(self, native: _native.Call) -> None:
        self._native = native

    @property
    def payload(self) -> Any:
        """The request's payload. Each use decodes it afresh."""
        return self._native.payload

    @property
    def message(self) -> Message:
        """The whole request, with its session, trace and metadata."""
        return self._native.message

    @property
    def run(self) -> str:
        """The id of the run that the call belongs to."""
        return self._native.run

    async def started(self, payload: Any = None) -> None:
        """Sends the optional first frame."""
        await finish(self._native.started(payload))

    async def delta(self, payload: Any) -> None:
        """Sends a piece of the reply. It waits while the caller is behind."""
        await finish(self._native.send(None, payload))

    async def send(self, event_type: str, payload: Any) -> None:
        """Sends a frame of another type, such as `agent.tool.call`."""
        await finish(self._native.send(event_type, payload))


def current_call() -> Call | None:
    """The call or event whose handler this code runs in."""
    native = parent.get()
    return None if native is None else Call(native)


class Registration:
    """Keeps a handler in place until it, or its bus, is closed."""

    def __init__(self, native: _native.Registration, among: set["Registration"]) -> None:
        self._native = native
        self._among = among
        among.add(self)

    def close(self) -> None:
        """Takes the handler away. Calls under way finish; an event under way is cancelled."""
        self._native.close()
        self._among.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def awaitable(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """`function` if it is async. Any other runs on a thread, so that it may block."""
    if not callable(function):
        raise TypeError(f"expected a function, not {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a handler cannot yield: send pieces with `await call.delta(...)`")
    if inspect.iscoroutinefunction(function):
        return function

    @functools.wraps(function)
    async def on_thread(*arguments: Any) -> Any:
        result = await asyncio.wrap_future(_start_thread(function, arguments))
        return await result if inspect.isawaitable(result) else result

    return on_thread


def _start_thread(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Future[Any]:
    """Not on the loop's executor, which has few threads, and for which an exit would wait."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(*arguments))
        except StopIteration as raised:
            # An asyncio future cannot hold it, and would never end.
            error = RuntimeError("the handler raised StopIteration")
            error.__cause__ = raised
            outcome.set_exception(error)
        except BaseException as raised:
            outcome.set_exception(raised)

    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_work_on, args=[jobs], daemon=True).start()
    jobs.put(functools.partial(contextvars.copy_context().run, work))
    return outcome


def _work_on(jobs: SimpleQueue[Callable[[], None]]) -> None:
    jobs.get()()
    while len(_idle) < _SPARE_THREADS:
        _idle.append(jobs)
        jobs.get()()


def fail(job: _native.Job, raised: BaseException) -> None:
    """Passes a failure to whoever waits for the job. An unexpected one is logged too."""
    if not isinstance(raised, Error):
        if isinstance(raised, Exception):
            log.error("a handler failed", exc_info=raised)
        code = "AGENT_TIMEOUT" if isinstance(raised, TimeoutError) else "AGENT_UNAVAILABLE"
        # Unlike `str(raised)`, this cannot fail.
        said = TracebackException.from_exception(raised, limit=0)
        raised = Error(f"{type(raised).__name__}: {said}".removesuffix(": "), code)
    job.fail(raised)


class Workers(Generic[A]):
    """Begins jobs in the order of their arrival, and works on up to `limit` at once.

    A worker is a task that takes jobs until none is left, since making a task costs more than most
    handlers do. Without a limit, each job has a task, and so context variables, of its own.
    """

    def __init__(self, work: Callable[[A], Awaitable[Any]], limit: int | None = None) -> None:
        self._work = work
        self._limit = limit
        self._hub = hub()
        self._context = contextvars.copy_context()
        self._backlog: deque[tuple[_native.Job, A]] = deque()
        self._workers: set[asyncio.Task[None]] = set()

    def __call__(self, job: _native.Job, argument: A) -> None:
        self._backlog.append((job, argument))
        if self._limit is None or len(self._workers) < self._limit:
            worker = self._hub.loop.create_task(self._serve(), context=self._context.copy())
            # An eager task may be done already.
            if not worker.done():
                self._workers.add(worker)

    async def _serve(self) -> None:
        worker, tasks = asyncio.current_task(), self._hub.tasks
        assert worker is not None
        try:
            while self._backlog:
                job, argument = self._backlog.popleft()
                if job.wanted:
                    tasks[job.id] = worker
                    try:
                        job.finish(await self._work(argument))
                    except (Exception, asyncio.CancelledError) as raised:
                        fail(job, raised)
                        # The hub takes out a job that it cancels, and the others are still due.
                        stopped = worker.cancelling() and job.id in tasks
                        if stopped and isinstance(raised, asyncio.CancelledError):
                            raise
                    finally:
                        if tasks.pop(job.id, None) is None:
                            worker.uncancel()
                if self._limit is None:
                    return
        finally:
            self._workers.discard(worker)
