"""The load that both Python sides of the benchmarks are put under."""

import asyncio
import time
from collections.abc import Awaitable, Callable

# How many frames a stream has, and how many events are sent before their arrival is checked.
BURST = 100


async def rate(operation: Callable[[], Awaitable[None]], callers: int, seconds: float) -> float:
    start = time.perf_counter()

    async def caller() -> int:
        done = 0
        while time.perf_counter() < start + seconds:
            await operation()
            done += 1
        return done

    done = sum(await asyncio.gather(*(caller() for _ in range(callers))))
    return done / (time.perf_counter() - start)
