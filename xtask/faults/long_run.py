"""Many calls, after which a node must be as it was before."""

import time
from contextlib import suppress

from bench.wrk import wrk
from faults.client import TOKEN
from faults.load import REPORT
from faults.rig import Rig
from harness.lab import wait_for

# How far three nodes together may be above their level. Each opens its five connections to the
# database as it needs them, and its allocator keeps some of what was freed.
SLACK = {"Memory": 48, "Tasks": 12, "Sockets": 12, "Subscriptions": 0}


def long_run(rig: Rig) -> None:
    """Recorded calls from node 0 over NATS, with the usual load beside them."""
    store = rig.database.database()
    rig.fleet(store=store)
    rig.begin(pause=0.02)
    route, text = f"{rig.nodes[0].url}/v1/agents/echo2/invoke", "x" * 256
    burst = wrk(rig.lab, route, TOKEN, body=f'"{text}"', expect=text, callers=8 * rig.form.callers)

    def remote_calls() -> int:
        return rig.metric(0, r'calls_total\{target="\*".*"completed"\}')

    def call(count: int) -> int:
        first = remote_calls()
        while (made := remote_calls() - first) < count:
            burst(3)
        return made

    call(rig.form.calls // 20)
    rig.load.stop()
    rig.load.catch_up()
    before, began = _levels(rig), time.monotonic()
    rig.load.start()
    made = call(rig.form.calls)
    rig.counts.at_least("Calls over NATS", made, rig.form.calls)
    rig.counts.note("Those a second", round(made / (time.monotonic() - began)))
    rig.finish(record=False)
    rig.fails_none()

    others = [it for it in rig.load.calls if it.door != rig.ports[0] or it.target[-1] != "2"]
    due = remote_calls() + len(others) + len(rig.load.reported) // REPORT
    runs = int(rig.database.sql("SELECT count(*) FROM pillion.runs", store))
    rig.counts.at_least("Runs in the record", runs, due)

    limits = {name: level + SLACK[name] for name, level in before.items()}
    with suppress(TimeoutError):
        wait_for(lambda: all(it <= limits[name] for name, it in _levels(rig).items()), "rest", 30)
    for name, level in _levels(rig).items():
        unit = "MiB" if name == "Memory" else ""
        measure = f"{name} of the three nodes, from {before[name]}"
        rig.counts.at_most(measure, level, limits[name], unit)


def _levels(rig: Rig) -> dict[str, int]:
    return {
        "Memory": round(sum(map(rig.memory, range(3)))),
        "Tasks": sum(rig.metric(at, "tasks") for at in range(3)),
        "Sockets": sum(map(rig.sockets, range(3))),
        "Subscriptions": rig.brokers[0].subscriptions(),
    }
