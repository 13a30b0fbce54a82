import { mkdtempSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

import { serveTarget } from "pillion";

export async function serve(t, agent, options = {}) {
  const data = mkdtempSync("data-");
  const target = await serveTarget(agent, { listen: "127.0.0.1:0", data, ...options });
  t?.after(() => target.close());
  return { ...target, data };
}

export async function until(probe) {
  const deadline = Date.now() + 60_000;
  while (!(await probe())) {
    if (Date.now() > deadline) throw new Error(`waited a minute for ${probe}`);
    await setTimeout(20);
  }
}

export function gate() {
  let open;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
}

export async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** Gives the Target one task, as an evaluator does. */
export async function evaluate({ url, token }, run, text, signal) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const task = { schema_version: "target-invocation-v1", run_id: run, case_id: "case-1" };
  const reply = await fetch(`${url}/v1/agent/invocations`, {
    method: "POST",
    headers: { ...headers, "x-aibeat-run-id": run, "x-aibeat-case-id": "case-1" },
    body: JSON.stringify({ ...task, input: { text } }),
    signal,
  });
  return { ...(await reply.json()), code: reply.status };
}

export async function evidence({ url, token }, run) {
  const headers = { authorization: `Bearer ${token}` };
  return (await (await fetch(`${url}/v1/evidence/${run}?whole=true`, { headers })).json()).events;
}
