"""The faults. Whatever else each requires, `Rig.finish` checks calls, events and the record."""

import os
import signal
import time
from collections.abc import Callable

from faults.balancer import Balancer
from faults.calls import Stream
from faults.client import Client, envelopes
from faults.disk import MIB, Disk
from faults.long_run import long_run
from faults.rig import Rig
from harness.broker import Broker, cluster
from harness.lab import wait_for
from harness.postgres import Postgres

Fault = Callable[[Rig], None]

LONGEST = "Longest that a call was open afterwards"

# A node counts as dead once it has been silent for 15 s, and the next question has gone unanswered.
SILENCE = 20


def kill_node(rig: Rig) -> None:
    rig.fleet()
    rig.begin()
    handled, entered = rig.hold(0, "only2"), rig.hold(2, "only0")
    _await_record(rig, entered)
    then = rig.kill(2)
    rig.read(handled + entered)
    rig.load.run(rig.form.phase)
    rig.nodes[2].start()
    rig.finish()
    rig.ends_soon(LONGEST, then, rig.form.soon)
    _marked(rig, len(entered))


def kill_sqlite(rig: Rig) -> None:
    rig.alone()
    rig.begin()
    entered = rig.hold(0, "only0")
    _await_record(rig, entered)
    rig.kill(0)
    rig.read(entered)
    rig.nodes[0].start()
    rig.finish()
    _marked(rig, len(entered))


def freeze_node(rig: Rig) -> None:
    rig.fleet()
    rig.begin(rig.ports[:2])
    handled, then = rig.hold(0, "only2"), time.monotonic()
    rig.nodes[2].process.send(signal.SIGSTOP)
    rig.read(handled)
    wait_for(lambda: all("only2" not in it.targets() for it in rig.nodes[:2]), "its targets to go")
    given_up = time.monotonic()
    rig.finish()
    rig.ends_soon(LONGEST, then, SILENCE + rig.form.soon)
    rig.fails_none(since=given_up)
    rig.nodes[2].process.send(signal.SIGCONT)
    rig.nodes[0].wait_for_target("only2")


def broker_restart(rig: Rig) -> None:
    rig.fleet()
    rig.begin()
    crossing, then = rig.hold(0, "only2"), time.monotonic()
    rig.brokers[0].kill()
    rig.read(crossing)
    rig.brokers[0].start()
    rig.finish()
    rig.ends_soon(LONGEST, then, rig.form.soon)


def broker_loss(rig: Rig) -> None:
    """The server that leads the stream goes for good, with default settings."""
    rig.fleet(cluster(rig.lab))
    rig.begin()
    leader = next(broker for broker in rig.brokers if broker.leads("events"))
    then, stored = time.monotonic(), rig.load.done["publish"]
    leader.kill()
    wait_for(lambda: rig.load.done["publish"] > stored + 5, "another leader")
    rig.counts.at_most("Durable events waited", time.monotonic() - then, 30, "s")
    rig.finish()
    rig.ends_soon(LONGEST, then, rig.form.soon)


def database_restart(rig: Rig) -> None:
    database = Postgres(rig.lab)
    rig.fleet(store=database.url)
    rig.begin()
    for crash in (False, True):
        database.restart(crash)
        rig.load.run(rig.form.phase)
    rig.finish()
    rig.fails_none()


def database_outage(rig: Rig) -> None:
    database = Postgres(rig.lab)
    rig.fleet(store=database.url)
    rig.begin()
    database.stop(crash=True)
    _without_store(rig, database.start)


def disk_postgres(rig: Rig) -> None:
    """The tables fill their disk. The server's own log is elsewhere, or the server would stop."""
    disk, database = Disk(rig.lab), Postgres(rig.lab)
    owner, space = database.data.stat(), disk.path / "tables"
    space.mkdir()
    os.chown(space, owner.st_uid, owner.st_gid)
    database.sql(f"CREATE TABLESPACE small LOCATION '{space}'")
    database.sql("CREATE DATABASE small TABLESPACE small")
    rig.fleet(store=f"{database.server}/small")
    rig.begin()
    disk.fill()
    _without_store(rig, disk.free)


def disk_sqlite(rig: Rig) -> None:
    disk = Disk(rig.lab)
    rig.alone(disk.path / "data")
    rig.begin()
    disk.fill()
    _without_store(rig, disk.free)


def disk_broker(rig: Rig) -> None:
    """A server that cannot write gives JetStream up until it is restarted."""
    disk = Disk(rig.lab)
    rig.fleet([Broker(rig.lab, "newest", "-sd", disk.path, "-c", _roomy(rig))])
    rig.begin()
    disk.fill()
    wait_for(lambda: rig.load.refused["publish"], "a durable event to be refused")
    rig.fails_none()
    disk.free()
    rig.brokers[0].restart()
    rig.finish()


def stalled_consumer(rig: Rig) -> None:
    """A stream's reader and a follower of events stop reading, on a node that gets both by NATS."""
    rig.fleet()
    rig.begin()
    stream = Stream(Client(rig.ports[0]), "only1", pieces=3000, pause=0, size=4096)
    follower = Client(rig.ports[0]).open("/v1/events/flood")
    publisher, before = Client(rig.ports[1]), rig.memory(0)
    most, event = before, "x " * (MIB // 8)
    for _ in range(4 * rig.form.flood):
        if publisher.attempt("/v1/events/flood", event) is None:
            raise AssertionError("a stalled follower has held up a publisher")
        most = max(most, rig.memory(0))
    # The two queues hold 80 MiB, the buffers that they pin as much again, and the stream 12 MiB.
    rig.counts.at_most(f"Memory taken while {rig.form.flood} MiB came", most - before, 192, "MiB")
    if envelopes(follower.read())[-1]["event_type"] != "agent.response.error":
        raise AssertionError("the follower was not told that it has missed events")
    rig.read([stream])
    rig.finish()
    rig.fails_none()


def stalled_upstream(rig: Rig) -> None:
    rig.fleet()
    rig.begin()
    deadline = 3
    midway = rig.hold(0, "only1", deadline)
    rig.upstream.send(signal.SIGSTOP)
    stalled = rig.read(midway + rig.hold(0, "only0", deadline) + rig.hold(0, "only2", deadline))
    late = max(call.ended - call.began - deadline for call in stalled)
    rig.counts.at_most("Longest that a call outlived its deadline", late, rig.form.soon, "s")
    rig.counts.expect_none("no timeout", [it for it in stalled if "AGENT_TIMEOUT" not in it.detail])
    rig.upstream.send(signal.SIGCONT)
    rig.finish()
    rig.fails_none("echo")
    wait_for(lambda: not any(rig.metric(at, r"calls_in_flight\S*") for at in range(3)), "no call")


def rolling_drain(rig: Rig) -> None:
    """The steps of docs/deploy.md, behind its load balancer."""
    rig.fleet(cluster(rig.lab))
    balancer = Balancer(rig.lab, rig.ports)
    rig.begin([balancer.port])
    for at, node in enumerate(rig.nodes):
        node.cli("ctl", "lame-duck")
        balancer.wait_until(at, "DOWN")
        rig.load.run(0)
        node.cli("ctl", "drain")
        if node.process.wait() != 0:
            raise AssertionError(f"node {at} did not drain")
        node.start()
        balancer.wait_until(at, "UP")
    rig.finish()
    rig.fails_none()
    rig.counts.at_most("Requests of any kind that failed", rig.load.refused.total(), 0)


def _roomy(rig: Rig) -> str:
    """A broker's config by which it takes streams that are larger than its disk."""
    file = rig.lab.folder("broker") / "nats.conf"
    file.write_text("jetstream {max_file_store: 8GB}")
    return str(file)


def _without_store(rig: Rig, mend: Callable[[], None]) -> None:
    """Mends the store once it has refused reports and lost calls. No call may have failed."""
    wait_for(lambda: rig.load.refused["report"], "a report to be refused")
    rig.nodes[0].process.wait_for_output("calls are not being recorded")
    time.sleep(rig.form.phase)
    mend()
    rig.finish()
    rig.fails_none()
    _marked(rig, 1)


def _await_record(rig: Rig, streams: list[Stream]) -> None:
    get = rig.nodes[0].http.get
    wait_for(lambda: all(get(f"/v1/runs/{it.call.run}").is_success for it in streams), "open runs")


def _marked(rig: Rig, least: int) -> None:
    if rig.counts.totals["Runs marked"] < least:
        raise AssertionError(f"fewer than {least} runs are marked as having gaps")


FAULTS: dict[str, Fault] = {
    fault.__name__.replace("_", "-"): fault
    for fault in [
        *(kill_node, kill_sqlite, freeze_node, broker_restart, broker_loss),
        *(database_restart, database_outage, disk_postgres, disk_sqlite, disk_broker),
        *(stalled_consumer, stalled_upstream, rolling_drain, long_run),
    ]
}
