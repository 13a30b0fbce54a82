"""Reporting events, reading runs and asking for hints."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from pillion import _native as native
from pillion._handlers import parent
from pillion._loop import finish


class Hint(TypedDict):
    """A lesson that fits. Feedback names its `hint_id`."""

    hint_id: str
    knowledge_id: str
    proposition: str
    state: str
    score: float
    matched_by: list[str]
    caution: NotRequired[str]
    evidence: NotRequired[list[Any]]
    history: list[Any]


class Hints(TypedDict):
    """The reply to a request for hints."""

    hints: list[Hint]
    activation_id: str
    context_block: dict[str, Any]
    matcher: str
    pending: int
    notice: NotRequired[str]


class Record:
    """One project's part of a node's record."""

    @cached_property
    def _record(self) -> native.Record:
        raise RuntimeError("the node is not running: use it within `async with`")

    async def report(
        self,
        event_type: str,
        data: dict[str, Any] | None = None,
        *,
        run: str | None = None,
        source: str = "python",
    ) -> str:
        """Stores an event, and gives its id once it is on disk.

        Within a handler, `run` is that of the call.
        """
        return await finish(self._record.report(event_type, data, _run(run), source))

    async def hints(
        self, query: str = "", *, limit: int = 8, run: str | None = None, **fields: Any
    ) -> Hints:
        """The lessons that fit a task. `fields` are others of the request, such as `topics`."""
        request = {"query": query, "limit": limit, "run": _run(run), **fields}
        hints: Hints = await finish(self._record.hints(request))
        return hints

    async def read_run(self, run: str = "last") -> dict[str, Any]:
        """A run with its steps and events, as `pillion runs show --json` prints it."""
        return await finish(self._record.run(run))


class Client(Record):
    """The record of a node in another process, which it finds as the `pillion` command does.

    That is the node at `url` (`PILLION_URL`) with `token` (`PILLION_TOKEN`), or else the one that
    runs on the folder `data` (`PILLION_DATA`, or `.pillion`). `project` is the node's own by
    default. There is nothing to open or close.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        data: str | os.PathLike[str] | None = None,
        project: str | None = None,
    ) -> None:
        self._record = native.find(
            url or os.environ.get("PILLION_URL") or None,
            token or os.environ.get("PILLION_TOKEN") or None,
            Path(data or os.environ.get("PILLION_DATA") or ".pillion").absolute(),
            project,
        )


def _run(given: str | None) -> str:
    call = parent.get()
    return given if given is not None else call.run if call else ""
