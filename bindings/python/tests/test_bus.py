import asyncio
import contextvars
import enum
import pickle
import threading

import pytest

from pillion import Bus, Error, current_call

pytestmark = pytest.mark.anyio

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def echo(call):
    return call.payload


async def code_of(work):
    with pytest.raises(Error) as raised:
        await work
    return raised.value.code


class Hanging:
    """A handler that waits until it is cancelled."""

    def __init__(self):
        self.began, self.cancelled = asyncio.Event(), asyncio.Event()

    async def handle(self, call):
        try:
            await call.delta(1)
            self.began.set()
            await asyncio.Future()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise


async def test_payloads_come_back_unchanged(buses):
    server, caller = buses
    await server.serve("echo", echo)
    numbers = [0, -1, 2**64, -(10**30), 1.0, 0.1 + 0.2, 2.2250738585072011e-308, 1e300]
    for payload in [None, True, "", 'é\n"\0😀', numbers, {"b": None, "a": [{}]}]:
        assert repr(await caller.invoke("echo", payload)) == repr(payload)
    level = enum.IntEnum("Level", "LOW")
    assert await caller.invoke("echo", {1: (level.LOW,)}) == {"1": [1]}


async def test_what_json_cannot_hold_is_refused(buses):
    server, caller = buses
    circle = []
    circle.append(circle)
    for payload, why in [(b"", "bytes"), (float("nan"), "NaN"), (circle, "itself")]:
        with pytest.raises(Error, match=f"CODEC_FAILURE.*{why}"):
            await caller.invoke("echo", payload)
    await server.serve("odd", lambda _: {1, 2})
    assert await code_of(caller.invoke("odd")) == "CODEC_FAILURE"
    assert await code_of(caller.invoke("odd", timeout=-1)) == "INVALID_REQUEST"
    assert await code_of(caller.invoke("no such name")) == "INVALID_REQUEST"
    assert await code_of(caller.invoke("nobody")) == "NO_HANDLER"


async def test_metadata_is_never_rounded(buses):
    server, caller = buses

    async def metadata(call):
        return call.message.metadata["id"]

    await server.serve("metadata", metadata)
    for number in [2**64 - 1, -(2**63)]:
        assert repr(await caller.invoke("metadata", metadata={"id": number})) == repr(number)
    with pytest.raises(Error, match=r"CODEC_FAILURE.*64 bits"):
        await caller.invoke("metadata", metadata={"id": 2**64 + 1})


async def test_errors_keep_their_code(buses, caplog):
    server, caller = buses

    async def fail(call):
        await call.delta("before")
        if call.payload == "typed":
            raise Error("slow down", "BACKPRESSURE_DROP", cause={"wait": 3})
        raise ValueError("no good")

    await server.serve("fail", fail)
    with pytest.raises(Error) as raised:
        await caller.invoke("fail", "typed")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.code, error.retryable, error.cause) == ("BACKPRESSURE_DROP", True, {"wait": 3})
    assert not caplog.text

    frames = []
    with pytest.raises(Error, match="AGENT_UNAVAILABLE: ValueError: no good"):
        async for frame in caller.stream("fail"):
            frames.append(frame.payload)
    assert frames == ["before"]
    assert "Traceback" in caplog.text


async def test_a_stream_gives_every_frame_in_order(buses):
    server, caller = buses

    async def count(call):
        await call.started()
        for number in range(1000):
            await call.delta(number)
        return "done"

    await server.serve("count", count)
    frames = [frame async for frame in caller.stream("count")]
    assert [frame.payload for frame in frames] == [None, *range(1000), "done"]
    assert [frame.seq for frame in frames if frame.is_final] == [1001]


async def test_calls_overlap_and_share_no_variables(buses):
    server, caller = buses
    together, own = asyncio.Barrier(200), contextvars.ContextVar("own", default=None)

    async def meet(call):
        assert own.get() is None
        own.set(call.payload)
        await together.wait()
        return own.get()

    await server.serve("meet", meet)
    replies = await asyncio.gather(*(caller.invoke("meet", number) for number in range(200)))
    assert replies == list(range(200))


async def test_blocking_handlers_overlap_and_fail_like_others():
    together = threading.Barrier(40, timeout=60)
    async with Bus() as bus:
        await bus.serve("meet", lambda _: together.wait())
        places = await asyncio.gather(*(bus.invoke("meet") for _ in range(40)))
        assert sorted(places) == list(range(40))
        await bus.serve("empty", lambda _: next(iter([])))
        with pytest.raises(Error, match=r"AGENT_UNAVAILABLE.*StopIteration"):
            await bus.invoke("empty")


@pytest.mark.parametrize("how", ["cancel", "break", "deadline", "idle", "close"])
async def test_a_call_that_ends_cancels_its_handler(buses, how):
    server, caller = buses
    handler = Hanging()
    await server.serve("hang", handler.handle)
    if how == "break":
        async for _ in caller.stream("hang"):
            await handler.began.wait()
            break
    elif how == "idle":
        with pytest.raises(Error, match="AGENT_TIMEOUT"):
            async for _ in caller.stream("hang", idle_timeout=2):
                pass
    else:
        call = asyncio.create_task(caller.invoke("hang", timeout=2 if how == "deadline" else 600))
        await handler.began.wait()
        if how == "cancel":
            call.cancel()
        elif how == "close":
            await server.close(grace=0)
            assert await code_of(call) == "AGENT_UNAVAILABLE"
        else:
            assert await code_of(call) == "AGENT_TIMEOUT"
    await handler.cancelled.wait()


async def test_context_passes_to_nested_calls(buses):
    server, caller = buses

    def inner(call):
        assert threading.current_thread() is not threading.main_thread()
        assert current_call().run == call.run
        return [call.run, call.message.session_id, call.message.traceparent[:35]]

    async def outer(_):
        on_thread = asyncio.to_thread(asyncio.run, server.invoke("inner"))
        return await asyncio.gather(server.invoke("inner"), on_thread)

    await caller.serve("inner", inner)
    await server.serve("outer", outer)
    seen = await caller.invoke("outer", run="run-7", session="s", traceparent=TRACE)
    assert seen == [["run-7", "s", TRACE[:35]]] * 2
    assert current_call() is None


async def test_a_subscriber_takes_events_in_order_past_failures(buses):
    server, caller = buses
    seen, done = [], asyncio.Event()

    async def take(event):
        if event.payload % 7 == 0:
            await asyncio.sleep(0)
        seen.append(event.payload)
        if event.payload == 5:
            raise ValueError
        if event.payload == 6:
            raise asyncio.CancelledError
        if event.event_type == "order.closed":
            await server.publish("seen.all", metadata={"by": "take"})
            done.set()

    await server.subscribe("order.*", take)
    async with caller.events("seen.>") as events:
        for number in range(3000):
            await caller.publish("order.paid", number)
        await caller.publish("order.closed", 3000, session="s")
        await done.wait()
        assert seen == list(range(3001))
        last = await anext(events)
        assert (last.session_id, last.metadata) == ("s", {"by": "take"})


async def test_a_queue_group_shares_events(buses):
    server, caller = buses
    taken = asyncio.Queue()
    for _ in range(2):
        await server.subscribe("job", taken.put, queue_group="workers", concurrency=4)
    for number in [*range(50), None]:
        await caller.publish("job", number)
    assert {(await taken.get()).payload for _ in range(51)} == {*range(50), None}
    await server.close()
    assert taken.empty()


async def test_a_wait_for_an_event_can_be_given_up():
    async with Bus() as bus:
        async with bus.events("tick") as events:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(events), 0.01)
            await bus.publish("tick", 1)
            assert (await anext(events)).payload == 1
            reader = asyncio.ensure_future(anext(events, "ended"))
            await asyncio.sleep(0)
        assert await reader == "ended"


async def test_events_end_with_their_bus():
    async def read(events):
        return [event.payload async for event in events]

    bus = await Bus().start()
    async with bus.events("tick") as waiting, bus.events("tick") as behind:
        reader = asyncio.create_task(read(waiting))
        for number in range(100):
            await bus.publish("tick", number)
        await bus.close()
        assert await reader == await read(behind) == list(range(100))


async def test_an_exception_that_cannot_be_printed_fails_its_call():
    class Odd(Exception):
        __str__ = None

    async def fail(_):
        raise Odd

    async with Bus() as bus:
        await bus.serve("fail", fail)
        with pytest.raises(Error, match="AGENT_UNAVAILABLE: Odd"):
            await bus.invoke("fail")


async def test_closing_handles_what_has_arrived():
    seen = []

    async def slowly(event):
        await asyncio.sleep(0)
        seen.append(event.payload)

    async with Bus() as bus:
        await bus.subscribe("tick", slowly)
        for number in range(600):
            await bus.publish("tick", number)
    assert seen == list(range(600))
    with pytest.raises(RuntimeError, match="async with"):
        await bus.publish("tick")


async def test_a_loop_that_never_waits_can_be_cancelled():
    async with Bus() as bus:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                while True:
                    await bus.publish("unheard")


async def test_a_closed_registration_serves_no_more():
    async with Bus() as bus:
        with await bus.serve("echo", echo, kind="tool"):
            assert [(it["name"], it["kind"]) for it in bus.targets()] == [("echo", "tool")]
        assert await code_of(bus.invoke("echo")) == "NO_HANDLER"
