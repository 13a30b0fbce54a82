// The node speaks the Target protocol, and reaches the function as an `http_agent` on loopback.

import { spawn } from "node:child_process";
import { randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";

import { Client, current } from "./client.js";
import { Observer } from "./observer.js";
import { program } from "./program.js";
import { Reports } from "./reports.js";

/** @typedef {(text: string, observe: Observer) => string | Promise<string>} Agent */

/**
 * @typedef {object} TargetOptions
 * @property {string} [name] The agent's name: `agent` by default.
 * @property {string} [listen] The node's address: `127.0.0.1:7700` by default.
 * @property {string} [data] Its data folder: `.pillion` by default.
 * @property {string | Record<string, unknown>} [config] Its config, as a file or an object.
 * @property {number} [timeout] Seconds for a run: 600 by default.
 */

/**
 * @typedef {object} Target
 * @property {string} url Where evaluators reach it.
 * @property {string} token The node's admin token.
 * @property {Client} client A client of the node.
 * @property {Promise<void>} closed Resolves when the node has stopped, and rejects if it failed.
 * @property {() => Promise<void>} close Lets accepted runs finish, and stops the node.
 */

/**
 * Starts a node whose agent is this function, and resolves once it takes tasks.
 * @param {Agent} agent
 * @param {TargetOptions} [options]
 * @returns {Promise<Target>}
 */
export async function serveTarget(agent, { name = "agent", listen, data, config, timeout } = {}) {
  if (typeof agent !== "function") throw new TypeError("serveTarget takes a function first");
  const secret = randomBytes(32).toString("hex");
  const server = http.createServer().listen(0, "127.0.0.1");
  // The node's client decides when to drop an idle connection, so no task meets a closing one.
  server.keepAliveTimeout = 0;
  await once(server, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const body = { text: "{{text}}", run: "{{run_id}}", session: "{{session_id}}" };
  const url = `http://127.0.0.1:${port}/`;
  const bridge = { name, type: "http_agent", config: { url, token: secret, body, timeout } };

  const file = typeof config === "string" ? config : undefined;
  const flags = Object.entries({ listen, data, config: file });
  const node = start(
    flags.flatMap(([flag, value]) => (value ? [`--${flag}=${value}`] : [])),
    { agent: bridge, config: file ? undefined : config },
  );
  const ended = node.ended.finally(() => server.close().closeAllConnections());
  const starting = Promise.race([node.ready, ended.then(() => Promise.reject(stopped()))]);
  server.on("request", async (request, response) => {
    if (!isBearer(request, secret)) return response.writeHead(401).end();
    try {
      const { local_url: url, token } = await starting;
      const text = await perform(agent, { url, token }, request, response);
      response.setHeader("content-type", "application/json").end(JSON.stringify({ text }));
    } catch (error) {
      response.writeHead(500).end(String(error));
    }
  });

  const { local_url, ...address } = await starting;
  // A promise of its own, so that a failure which nobody awaits is reported.
  const closed = ended.then();
  const close = () => {
    node.stop();
    return closed;
  };
  return { ...address, client: new Client({ ...address, url: local_url }), closed, close };
}

/**
 * Runs one task. Its reports are stored before it answers.
 * @param {Agent} agent
 * @param {import("./request.js").Address} node
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 * @returns {Promise<string>}
 */
async function perform(agent, node, request, response) {
  const cancel = new AbortController();
  response.on("close", () => response.writableEnded || cancel.abort());
  const { text, run, session } = /** @type {Record<string, string>} */ (await json(request));
  const traceparent = request.headers.traceparent?.toString();
  const task = { run, session, traceparent, signal: cancel.signal };
  const reports = new Reports(node, run);
  const observer = new Observer(task, (format, item) => reports.add(format, item));
  try {
    const answer = await current.run(task, agent, text, observer);
    if (typeof answer === "string") return answer.toWellFormed();
    throw new TypeError(`the agent must return a string, and returned ${typeof answer}`);
  } finally {
    await reports.end({ whole: !cancel.signal.aborted, vouched: agent.length > 1 });
  }
}

/**
 * Starts `pillion serve`, which stops when its stdin ends.
 * @param {string[]} flags
 * @param {object} greeting
 * @returns {{ready: Promise<{url: string, local_url: string, token: string}>, ended: Promise<void>, stop: () => void}}
 */
function start(flags, greeting) {
  // In a group of its own, Ctrl-C reaches only this program, which decides how the node ends.
  const child = spawn(program, ["serve", "--attached", ...flags], { detached: true });
  let log = "";
  child.stderr.setEncoding("utf8").on("data", (text) => {
    log = (log + text).slice(-2000);
    process.stderr.write(text);
  });
  // A node that cannot be written to has ended, and `ended` says why.
  child.stdin.on("error", () => {}).write(`${JSON.stringify(greeting)}\n`);
  const ready = once(createInterface(child.stdout), "line").then(([line]) => JSON.parse(line));
  const ended = once(child, "close").then(([code, signal]) => {
    if (code !== 0)
      throw new Error(`the node ended with ${signal ?? `code ${code}`}: ${log.trim()}`);
  });
  return { ready, ended, stop: () => child.stdin.end() };
}

/** @returns {Error} */
function stopped() {
  return new Error("the node was stopped before it was ready");
}

/**
 * @param {http.IncomingMessage} request
 * @param {string} secret
 * @returns {boolean}
 */
function isBearer(request, secret) {
  const given = Buffer.from(request.headers.authorization ?? "");
  const due = Buffer.from(`Bearer ${secret}`);
  return given.length === due.length && timingSafeEqual(given, due);
}
