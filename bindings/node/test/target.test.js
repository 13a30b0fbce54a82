import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { test } from "node:test";

import { evaluate, evidence, gate, serve, until } from "./support.js";

const tier = (reply) => reply.metadata.evidence_level;
const ofType = (events, type) => events.filter((it) => it.type === type).map((it) => it.data);

test("what concurrent runs observe is the evidence of each", async (t) => {
  const all = gate();
  let waiting = 0;
  const target = await serve(t, async (text, observe) => {
    const args = { text };
    const call = observe.toolCall("lookup", args);
    args.text = "changed";
    if (++waiting === 8) all.open();
    await all;
    observe.toolResult(call, new Error("down"));
    observe.toolCall("count", { big: 1n, half: "😀".slice(1) }, "c2");
    observe.toolResult("c2");
    observe.message(`Said ${text}`);
    return `Said ${text}`;
  });
  const check = async (_, n) => {
    const text = `"{{run_id}}" é\n${n}`;
    const reply = await evaluate(target, `run-${n}`, text);
    assert.deepEqual([reply.final_response, tier(reply)], [`Said ${text}`, "L2"]);
    const events = await evidence(target, `run-${n}`);
    const calls = ofType(events, "tool.call").map((it) => it.arguments);
    assert.deepEqual(calls, [{ text }, { big: "1", half: "\ufffd" }]);
    const [{ name, is_error }] = ofType(events, "tool.result");
    assert.deepEqual([name, is_error], ["lookup", true]);
  };
  await Promise.all(Array.from({ length: 8 }, check));
});

test("only a function that takes the observer vouches for its silence", async (t) => {
  const plain = await serve(t, (text) => text);
  assert.equal(tier(await evaluate(plain, "run-1", "Hi")), "L1");
  const silent = await serve(t, (_, observe) => observe.run);
  const reply = await evaluate(silent, "run-1", "Hi");
  assert.deepEqual([reply.final_response, tier(reply)], ["run-1", "L2"]);
});

test("an item that is lost keeps the run at L1, with its answer", async (t) => {
  const loop = {};
  loop.self = loop;
  const target = await serve(t, (text, observe) => {
    observe.codex({ method: "turn/started", params: { turn: { id: "t" } } });
    if (text === "loop") observe.toolCall("f", loop);
    if (text === "swapped") observe.toolCall("c1", "f", {});
    if (text === "orphan") observe.event({ type: "unknown", data: {} });
    return "Done.";
  });
  for (const text of ["loop", "swapped", "orphan"]) {
    const reply = await evaluate(target, `run-${text}`, text);
    assert.deepEqual([reply.final_response, tier(reply)], ["Done.", "L1"]);
  }
});

test("Codex notifications and many items arrive whole", async (t) => {
  const target = await serve(t, (_, observe) => {
    const item = { id: "i", type: "commandExecution", command: "ls", exitCode: 0 };
    observe.codex({ method: "item/completed", params: { item } });
    for (let n = 0; n < 300; n++) observe.message(`${n} ${"word ".repeat(1000)}`);
    return "Done.";
  });
  assert.equal(tier(await evaluate(target, "run-1", "Go")), "L2");
  const events = await evidence(target, "run-1");
  assert.equal(ofType(events, "command.result")[0].command, "ls");
  const numbers = ofType(events, "message").map((it) => parseInt(it.text));
  assert.deepEqual(numbers.filter(Number.isInteger), [...Array(300).keys()]);
});

test("a run that fails keeps its evidence and its reason", async (t) => {
  const target = await serve(t, (text, observe) => {
    observe.toolCall("refund");
    if (text === "throw") throw new Error("no such order");
  });
  assert.equal((await evaluate(target, "run-1", "throw")).code, 502);
  assert.equal(ofType(await evidence(target, "run-1"), "tool.call")[0].name, "refund");
  assert.match((await target.client.readRun("run-1")).steps[0].error, /no such order/);
  await assert.rejects(target.client.invoke("agent", { text: "x" }), /must return a string/);
});

test("calls within a task join its run", async (t) => {
  writeFileSync("own.yaml", "bridges: [{name: echo, type: echo}]\n");
  const agent = async (text) => (await target.client.invoke("echo", { text })).text;
  const target = await serve(t, agent, { name: "support", config: "own.yaml" });
  await evaluate(target, "run-1", "Hi");
  const { steps } = await target.client.readRun("run-1");
  assert.deepEqual(
    steps.map((step) => step.name),
    ["support", "echo"],
  );
});

test("a run that is out of time is aborted", async (t) => {
  const aborted = gate();
  const agent = (_, { signal }) => once(signal, "abort").then(aborted.open);
  const target = await serve(t, agent, { timeout: 3 });
  assert.equal((await evaluate(target, "run-1", "Hi")).code, 502);
  await aborted;
});

test("closing lets a run finish", async (t) => {
  const [began, finish] = [gate(), gate()];
  const target = await serve(t, async (_, observe) => {
    began.open();
    await finish;
    observe.toolCall("late");
    return "Done.";
  });
  const reply = evaluate(target, "run-1", "Hi");
  await began;
  const closing = target.close();
  await until(async () => (await fetch(`${target.url}/readyz`)).status === 503);
  finish.open();
  assert.equal(tier(await reply), "L2");
  await closing;
});

test("a node that cannot start says why", async (t) => {
  await assert.rejects(serve(t, String, { config: { brigdes: [] } }), /brigdes/);
  const { url } = await serve(t, String);
  await assert.rejects(serve(t, String, { listen: new URL(url).host }), /in use/);
});
