"""A function or a LangGraph graph as an agent that gives evidence of what it does."""

import dataclasses
import inspect
import math
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, Protocol, runtime_checkable

from pillion import _native as native
from pillion._error import Error
from pillion._handlers import Call, awaitable, current_call
from pillion._loop import finish


@runtime_checkable
class Graph(Protocol):
    """A compiled LangGraph graph whose state has `messages`."""

    def astream(self, *args: Any, **kwargs: Any) -> Any: ...


Agent = Callable[[str], Any] | Callable[[str, "Observer"], Any] | Graph


class Observer:
    """Takes an agent's account of its run. No method waits, so any thread may call them.

    An agent that takes an observer vouches that it has used no tool beyond those that it reports.
    """

    def __init__(self, report: native.Report) -> None:
        self._report = report

    def message(
        self, text: str, role: Literal["system", "user", "assistant", "tool"] = "assistant"
    ) -> None:
        """Reports a message of the conversation."""
        self.event("message", {"role": role, "text": text})

    def tool_call(self, name: str, arguments: Mapping[str, Any], call_id: str | None = None) -> str:
        """Reports that a tool is called, and gives the id for `tool_result`."""
        call_id = call_id or str(uuid.uuid4())
        self.event("tool.call", {"call_id": call_id, "name": name, "arguments": arguments})
        return call_id

    def tool_result(self, call_id: str, result: Any, *, is_error: bool | None = None) -> None:
        """Reports what a tool gave. By default, it has failed if that is an exception."""
        is_error = isinstance(result, BaseException) if is_error is None else is_error
        data = {"call_id": call_id, "name": "", "result": result, "is_error": is_error}
        self.event("tool.result", data)

    def event(self, event_type: str, data: Mapping[str, Any]) -> None:
        """Reports any event of the evidence protocol, such as `file.change`."""
        self._add("events", {"type": event_type, "data": data})

    def langgraph(self, chunk: Any) -> None:
        """Reports a chunk of a LangGraph stream in the mode `updates`."""
        self._add("langgraph", chunk)

    def codex(self, notification: Mapping[str, Any]) -> None:
        """Reports a notification of the Codex app server."""
        self._add("codex", notification)

    def _add(self, form: str, item: Any) -> None:
        try:
            self._report.add(form, item)
        except Error:
            self._report.add(form, _plain(item))


def handler(
    agent: Agent, report_on: Callable[[native.Call], native.Report]
) -> Callable[[Call], Awaitable[dict[str, str]]]:
    """The bus handler that runs `agent`."""
    function = _graph_agent(agent) if isinstance(agent, Graph) else agent
    work, observes = awaitable(function), _takes_observer(function)

    async def observed(call: Call, text: str) -> Any:
        # A run that is cancelled leaves its report unfinished: a thread may still be at work.
        report = report_on(call._native)
        try:
            answer = await work(text, Observer(report))
        except Exception:
            await finish(report.finish())
            raise
        await finish(report.finish())
        return answer

    async def handle(call: Call) -> dict[str, str]:
        text = call._native.text
        answer = await (observed(call, text) if observes else work(text))
        if not isinstance(answer, str):
            raise Error(f"an agent must return its answer as str, not {type(answer).__name__}")
        return {"text": answer}

    return handle


def _takes_observer(function: Callable[..., Any]) -> bool:
    """Whether it has a second parameter that is required, or is named `observe`."""
    for second in list(inspect.signature(function).parameters.values())[1:2]:
        positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
        return positional and (second.default is second.empty or second.name == "observe")
    return False


def _graph_agent(graph: Graph) -> Callable[[str, Observer], Awaitable[str]]:
    async def run(text: str, observe: Observer) -> str:
        call = current_call()
        assert call is not None
        config = {"configurable": {"thread_id": call.message.session_id or call.run}}
        task = {"messages": [{"role": "user", "content": text}]}
        state: Any = {}
        chunks = graph.astream(task, config, stream_mode=["updates", "values"], subgraphs=True)
        async for namespace, mode, data in chunks:
            if mode == "updates":
                observe.langgraph((namespace, data))
            elif not namespace:
                state = data
        return _answer(state)

    return run


def _answer(state: Any) -> str:
    from langchain_core.messages import convert_to_messages

    messages = state.get("messages") if isinstance(state, Mapping) else None
    for last in convert_to_messages((messages or [])[-1:]):
        if last.type in ("ai", "AIMessageChunk") and not last.tool_calls:
            return str(last.text)
    raise Error("the graph did not end with an assistant's answer as the last of its `messages`")


def _plain(value: Any, around: tuple[int, ...] = ()) -> Any:
    """`value` as JSON can hold it, since no odd value in an agent's state may fail its run."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None:
        return value
    if isinstance(value, int):
        # Evidence would round a longer one.
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if id(value) in around or len(around) == native.ITEM_DEPTH:
        return "[truncated:depth]"
    around = (*around, id(value))
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(item, around) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, around) for item in value]
    if isinstance(value, type):
        return str(value)
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump(), around)
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {name: _plain(getattr(value, name), around) for name in names}
    return _plain(str(value))
