// Requests to a node. `fetch` is not used: it gives up on any reply that takes five minutes.

import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

import { parse, stringify } from "./json.js";

// Node's global agent may be set to use a proxy, which must not be given a local node's token.
const LOCAL = /^http:\/\/(localhost|127\.[\d.]+|\[::1\])(:\d+)?$/;
const direct = new http.Agent({ keepAlive: true, timeout: 5000 });

/** @typedef {{url: string, token?: string | null}} Address */

/**
 * @typedef {object} Request
 * @property {unknown} [body] A value, or a Buffer of JSON.
 * @property {Record<string, string | undefined>} [query]
 * @property {Record<string, string | number | undefined>} [headers]
 * @property {AbortSignal} [signal]
 */

/** A call that failed or was refused. */
export class PillionError extends Error {
  name = "PillionError";

  /**
   * @param {import("./api.js").components["schemas"]["Error"]} error
   * @param {{status?: number, run?: string}} [reply]
   */
  constructor({ code, message, retryable, cause }, { status, run } = {}) {
    super(message, cause ? { cause } : {});
    /** Such as `NO_HANDLER` or `AGENT_TIMEOUT`. */
    this.code = code;
    /** Whether the same call may succeed later. */
    this.retryable = retryable;
    /** The HTTP status, unless the call failed within a stream or got no reply. */
    this.status = status;
    /** The run that the call was recorded in. */
    this.run = run;
  }
}

/**
 * The JSON of a reply, or `undefined` if it is empty.
 * @param {Address} node
 * @param {string} method
 * @param {string} path
 * @param {Request} [request]
 * @returns {Promise<any>}
 */
export async function json(node, method, path, request = {}) {
  const reply = await send(node, method, path, request);
  const body = await text(reply).catch((error) => lost(node, error, request.signal));
  return body ? parse(body) : undefined;
}

/**
 * Waits for a stream to open, and gives its envelopes. Their `return` closes it.
 * @param {Address} node
 * @param {string} method
 * @param {string} path
 * @param {Request} request
 * @returns {Promise<AsyncIterableIterator<any>>}
 */
export async function envelopes(node, method, path, request) {
  const reply = await send(node, method, path, request);
  const all = read(node, reply, request.signal);
  const finish = all.return.bind(all);
  // A generator that has not started, or that waits for data, would not see its `return`.
  all.return = (value) => {
    reply.destroy();
    return finish(value);
  };
  return all;
}

/**
 * @param {Address} node
 * @param {http.IncomingMessage} reply
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<any, void>}
 */
async function* read(node, reply, signal) {
  let begun = "";
  try {
    for await (const chunk of reply.setEncoding("utf8")) {
      const lines = chunk.split("\n");
      lines[0] = begun + lines[0];
      begun = lines.pop();
      for (const line of lines) {
        if (!line.startsWith("data:")) continue;
        signal?.throwIfAborted();
        const envelope = parse(line.slice(5));
        if (envelope.is_final && envelope.event_type === "agent.response.error") {
          throw new PillionError(envelope.payload, { run: runOf(reply) });
        }
        yield envelope;
      }
    }
  } catch (error) {
    if (error instanceof PillionError) throw error;
    const closedByUs = /** @type {{code?: string}} */ (error).code === "ERR_STREAM_PREMATURE_CLOSE";
    if (!closedByUs) lost(node, error, signal);
  }
}

/**
 * Gives a reply whose status is a success.
 * @param {Address} node
 * @param {string} method
 * @param {string} path
 * @param {Request} request
 * @returns {Promise<http.IncomingMessage>}
 */
async function send(node, method, path, { body, query = {}, headers = {}, signal }) {
  signal?.throwIfAborted();
  const url = new URL(node.url);
  const search = String(new URLSearchParams(given(query)));
  const bytes = Buffer.isBuffer(body) ? body : Buffer.from(stringify(body));
  const authorization = node.token ? `Bearer ${node.token}` : undefined;
  const all = given({ "content-type": "application/json", authorization, ...headers });
  const request = (url.protocol === "https:" ? https : http).request(url, {
    method,
    agent: LOCAL.test(url.origin) ? direct : undefined,
    path: url.pathname.replace(/\/$/, "") + path + (search && `?${search}`),
    // Node writes a byte for each character of a header, and the node reads UTF-8.
    headers: Object.fromEntries(
      all.map(([name, it]) => [name, Buffer.from(it).toString("latin1")]),
    ),
    signal,
  });
  /** @type {http.IncomingMessage} */
  const reply = await new Promise((resolve, reject) => {
    request.on("response", resolve).on("error", reject).end(bytes);
  }).catch((error) => lost(node, error, signal));
  const status = reply.statusCode ?? 0;
  if (status < 300) return reply;
  const said = await text(reply).catch((error) => lost(node, error, signal));
  throw new PillionError(refusal(status, said), { status, run: runOf(reply) });
}

/**
 * The bus, the record and the Target each write errors in their own way, and a proxy in any.
 * @param {number} status
 * @param {string} said
 * @returns {import("./api.js").components["schemas"]["Error"]}
 */
function refusal(status, said) {
  const plain = { code: `HTTP_${status}`, message: said || `status ${status}`, retryable: false };
  try {
    const body = JSON.parse(said);
    const error = body.code ? body : body.error;
    return { ...plain, ...(typeof error === "string" ? { message: error } : error) };
  } catch {
    return plain;
  }
}

/**
 * @param {Address} node
 * @param {any} cause
 * @param {AbortSignal} [signal]
 * @returns {never}
 */
function lost(node, cause, signal) {
  signal?.throwIfAborted();
  const why = cause.message || cause.code;
  const message = `the connection to ${new URL(node.url).origin} failed (${why}); is the node running?`;
  throw new PillionError({ code: "TRANSPORT_FAILURE", message, retryable: false, cause });
}

/**
 * @param {Record<string, string | number | undefined>} values
 * @returns {[string, string][]}
 */
function given(values) {
  return Object.entries(values).flatMap(([name, it]) => (it == null ? [] : [[name, String(it)]]));
}

/**
 * @param {http.IncomingMessage} reply
 * @returns {string | undefined}
 */
function runOf(reply) {
  const run = reply.headers["x-run-id"];
  return run && Buffer.from(String(run), "latin1").toString();
}
