// Serves Codex as a Target: one app server for each task, whose notifications are the evidence.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

import { serveTarget } from "pillion";

/** @type {import("pillion").Agent} */
async function codex(text, observe) {
  const server = spawn("codex", ["app-server"], { stdio: ["pipe", "pipe", "inherit"] });
  await once(server, "spawn");
  /** @type {(message: object) => void} */
  const send = (message) => void server.stdin.write(`${JSON.stringify(message)}\n`);
  let answer = "";
  try {
    send({ id: 1, method: "initialize", params: { clientInfo: { name: "target", version: "1" } } });
    for await (const line of createInterface({ input: server.stdout, signal: observe.signal })) {
      const { id, method, params, result, error } = JSON.parse(line);
      if (error) throw new Error(error.message);
      if (method && id !== undefined) throw new Error(`Codex asks for ${method}`);
      if (id === 1) {
        send({ method: "initialized" });
        send({ id: 2, method: "thread/start", params: { approvalPolicy: "never" } });
      } else if (id === 2) {
        const input = [{ type: "text", text }];
        send({ id: 3, method: "turn/start", params: { threadId: result.thread.id, input } });
      } else if (method) {
        observe.codex({ method, params });
        if (params?.item?.type === "agentMessage") answer = params.item.text;
        if (method === "turn/completed" && params.turn.status === "completed") return answer;
        if (method === "turn/completed") throw new Error(params.turn.error?.message);
      }
    }
    throw new Error("Codex ended before its turn did");
  } finally {
    server.kill();
  }
}

const target = await serveTarget(codex, { name: "codex" });
console.log(`serving codex on ${target.url}`);
