import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { after, before, test } from "node:test";

import { Client, PillionError, connect } from "pillion";

import { collect, gate, serve, until } from "./support.js";

const shell = (name, script) => ({
  name,
  type: "command",
  config: { command: "sh", args: ["-c", script] },
});
const bridges = [
  { name: "echo", type: "echo" },
  shell("slow", "printf one; exec sleep 600"),
  shell("broken", "printf one; echo why >&2; exit 3"),
];

let target, node, began, cancelled;
before(async () => {
  const hang = async (_, { signal }) => {
    began.open();
    await once(signal, "abort");
    cancelled.open();
  };
  target = await serve(null, hang, { config: { project: "shop", bridges } });
  node = await connect({ data: target.data });
});
after(() => target.close());

const isCancelled = (run) =>
  until(async () => /cancel/.test((await node.readRun(run)).steps[0].error));

test("a payload comes back as it went", async () => {
  const long = "é😀\u2028\n".repeat(200_000);
  for (const payload of [{ a: [1, null] }, "text", 0, false, long, undefined]) {
    assert.deepEqual(await node.invoke("echo", payload), payload);
    assert.deepEqual((await collect(node.stream("echo", payload))).at(-1).payload, payload);
  }
});

test("no number is changed", async () => {
  const id = 2n ** 64n + 1n;
  const exact = [9007199254740991, 0.12345678901234568, 1e300, null];
  for (const payload of [id, { ids: [-id, id], exact, text: `\\": ${id}, "${id}\\`, last: id }]) {
    assert.deepEqual(await node.invoke("echo", payload), payload);
    assert.deepEqual((await collect(node.stream("echo", payload))).at(-1).payload, payload);
  }
  await assert.rejects(node.invoke("echo", { score: NaN }), /no NaN.*score/);
  await assert.rejects(node.publish("scored", [Infinity]), TypeError);
});

test("a local node is not called through the global agent, which may use a proxy", async (t) => {
  t.mock.method(http.globalAgent, "addRequest", () => assert.fail("it was used"));
  assert.equal(await node.invoke("echo", 7), 7);
});

test("a call carries its run and session", async () => {
  const [frame] = await collect(node.stream("echo", 1, { run: "a/b é", session: "séance 😀" }));
  assert.equal(frame.session_id, "séance 😀");
  assert.equal((await node.readRun("a/b é")).steps[0].name, "echo");
});

test("a failure has its code", async () => {
  await assert.rejects(node.invoke("nobody"), { code: "NO_HANDLER", status: 404 });
  await assert.rejects(collect(node.stream("nobody")), PillionError);
  await assert.rejects(node.invoke("../tokens"), { code: "INVALID_REQUEST" });
  await assert.rejects(node.invoke("echo", "x".repeat(5 << 20)), PillionError);
  const late = node.invoke("slow", { text: "x" }, { timeout: 0.2, run: "late" });
  await assert.rejects(late, { code: "AGENT_TIMEOUT", run: "late" });
  await assert.rejects(collect(node.stream("broken", { text: "x" })), (error) => {
    return error.code === "AGENT_UNAVAILABLE" && error.cause.exit_code === 3;
  });
  const stranger = new Client({ url: target.url, token: "wrong" });
  await assert.rejects(stranger.invoke("echo"), { code: "AUTH_FAILURE", status: 401 });
  await assert.rejects(node.hints("x", { limit: "many" }), { status: 400, message: /limit/ });
});

test("a signal cancels a call", async () => {
  [began, cancelled] = [gate(), gate()];
  const stop = new AbortController();
  const call = node.invoke("agent", { text: "x" }, { signal: stop.signal });
  await began;
  stop.abort(new RangeError("enough"));
  await assert.rejects(call, RangeError);
  await cancelled;
  await assert.rejects(node.invoke("echo", 1, { signal: stop.signal }), RangeError);
});

test("a signal, or leaving the loop, cancels a stream", async () => {
  const stop = new AbortController();
  const frames = node.stream("slow", { text: "x" }, { signal: stop.signal, run: "aborted" });
  await frames.next();
  stop.abort();
  await assert.rejects(collect(frames), { name: "AbortError" });
  await isCancelled("aborted");

  for await (const frame of node.stream("slow", { text: "x" }, { run: "left" })) {
    if (frame.payload?.delta === "one") break;
  }
  await isCancelled("left");
});

test("a subscriber gets what is published next", async () => {
  const events = await node.subscribe("order.>");
  for (const order of [1, 2]) await node.publish("order.paid", { order });
  assert.deepEqual((await events.next()).value.payload, { order: 1 });
  assert.equal((await events.next()).value.event_type, "order.paid");
  const waiting = events.next();
  await events.return();
  assert.equal((await waiting).done, true);
  await (await node.subscribe("unread")).return();
});

test("a reported lesson is offered as a hint", async () => {
  const lesson = { knowledge_id: "k1", proposition: "A refund needs the order's receipt." };
  const options = { id: "e1", at: new Date() };
  await node.report("knowledge.proposed", lesson, options);
  assert.equal(await node.report("knowledge.proposed", lesson, options), "e1");
  const { hints } = await node.hints("refund an order with its receipt");
  assert.equal(hints[0].proposition, lesson.proposition);
  await node.report("hint.outcome", { hint_id: hints[0].hint_id, outcome: "helpful" });
  await assert.rejects(node.report(""), PillionError);
});

test("a node that stops ends its subscribers, and is then not found", async (t) => {
  const other = await serve(t, () => "ok");
  const events = await other.client.subscribe(">");
  await other.close();
  await assert.rejects(collect(events), { code: "AGENT_UNAVAILABLE" });
  // Its address is still not believed if it was left behind.
  const left = { url: target.url, local_url: target.url, pid: process.pid };
  writeFileSync(`${other.data}/node.json`, JSON.stringify(left));
  await assert.rejects(connect({ data: other.data }), /pillion serve/);
});
