// The npm package under work of a given size: `WORK SIZE SECONDS`, on the text in `text.txt`.
// It prints the units of work in a second, the p50 and p99 of one repeat, and its peak memory.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { connect } from "pillion";

const [name, size, seconds] = [process.argv[2], ...process.argv.slice(3).map(Number)];
const { PILLION_URL: url, PILLION_TOKEN: token } = process.env;
const text = readFileSync("text.txt", "utf8");
const node = await connect();

/** @type {Record<string, () => Promise<() => Promise<number>>>} */
const works = {
  invoke: async () => async () => {
    assert.equal((await node.invoke("echo", { text })).text, text);
    return 1;
  },
  fetch: async () => async () => {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const request = { method: "POST", headers, body: JSON.stringify({ text }) };
    assert.equal((await (await fetch(`${url}/v1/agents/echo/invoke`, request)).json()).text, text);
    return 1;
  },
  async follow() {
    const followers = await Promise.all(Array.from({ length: size }, () => node.subscribe("tick")));
    /** @type {(events: AsyncIterator<any>) => Promise<void>} */
    const read = async (events) => {
      for (let n = 0; n < 10; n++) assert.equal((await events.next()).value.payload.text, text);
    };
    return async () => {
      const sent = Array.from({ length: 10 }, () => node.publish("tick", { text }));
      await Promise.all([...sent, ...followers.map(read)]);
      return 10 * size;
    };
  },
};

const work = await works[name]();
await work();
const times = [];
let [done, spent] = [0, 0];
while (spent < seconds) {
  const started = performance.now();
  done += await work();
  times.push((performance.now() - started) / 1000);
  spent += times.at(-1);
}
times.sort((a, b) => a - b);
const [p50, p99] = [0.5, 0.99].map((share) => times[Math.floor(times.length * share)]);
console.log([done / spent, p50, p99, 1024 * process.resourceUsage().maxRSS].join(" "));
process.exit();
