import { AsyncLocalStorage } from "node:async_hooks";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { promisify } from "node:util";

import { stringify } from "./json.js";
import { program } from "./program.js";
import { PillionError, envelopes, json } from "./request.js";

/** @typedef {import("./api.js").components["schemas"]} Schemas */

/**
 * @template Payload
 * @typedef {Omit<Schemas["Envelope"], "payload"> & {payload: Payload}} Message
 */

/**
 * @typedef {object} CallOptions
 * @property {AbortSignal} [signal] Cancels the call.
 * @property {number} [timeout] Seconds for the whole call.
 * @property {number} [idleTimeout] Seconds to wait for each frame.
 * @property {string} [run] The run to join or start.
 * @property {string} [session]
 * @property {string} [traceparent]
 */

/**
 * The task that `serveTarget` is running. Calls that are made within it join its run.
 * @type {AsyncLocalStorage<CallOptions>}
 */
export const current = new AsyncLocalStorage();

/**
 * Finds a node as the command does: by `url` and `token`, else by `PILLION_URL` and
 * `PILLION_TOKEN`, else in the folder `data`.
 * @param {{url?: string, token?: string, data?: string, project?: string}} [options]
 * @returns {Promise<Client>}
 */
export async function connect({ url, token, data, project } = {}) {
  url ||= process.env.PILLION_URL;
  token ||= process.env.PILLION_TOKEN;
  if (url && token) return new Client({ url, token, project });
  // Only the command can tell a live node's address from one that a dead node has left behind.
  const flags = [url && `--url=${url}`, data && `--data=${data}`].flatMap((it) => it || []);
  const { stdout } = await promisify(execFile)(program, ["locate", ...flags]).catch((error) => {
    const message = error.stderr?.trim() || error.message;
    throw new PillionError({ code: "TRANSPORT_FAILURE", message, retryable: true });
  });
  const found = JSON.parse(stdout);
  return new Client({ url: found.url, token: token || found.token, project });
}

/** A client of one node. It holds nothing open between calls. */
export class Client {
  #node;
  #project;

  /** @param {{url: string, token?: string, project?: string}} options */
  constructor({ url, token, project }) {
    this.#node = { url, token: token?.trim() };
    this.#project = project;
  }

  /**
   * Calls a target, and gives its reply.
   * @template [Reply=unknown]
   * @param {string} target
   * @param {unknown} [payload]
   * @param {CallOptions} [options]
   * @returns {Promise<Reply>}
   */
  async invoke(target, payload, options) {
    const path = `/v1/agents/${encodeURIComponent(target)}/invoke`;
    return json(this.#node, "POST", path, call(payload, options));
  }

  /**
   * Calls a target, and gives every frame. Leaving the loop cancels the call.
   * @template [Payload=unknown]
   * @param {string} target
   * @param {unknown} [payload]
   * @param {CallOptions} [options]
   * @returns {AsyncGenerator<Message<Payload>, void>}
   */
  async *stream(target, payload, options) {
    const path = `/v1/agents/${encodeURIComponent(target)}/stream`;
    let ended = false;
    for await (const frame of await envelopes(this.#node, "POST", path, call(payload, options))) {
      ended = frame.is_final;
      yield frame;
    }
    if (!ended) {
      const message = "the stream ended before its last frame";
      throw new PillionError({ code: "TRANSPORT_FAILURE", message, retryable: false });
    }
  }

  /**
   * Sends an event to whoever follows its type now.
   * @param {string} type
   * @param {unknown} [payload]
   * @param {CallOptions} [options]
   * @returns {Promise<void>}
   */
  async publish(type, payload, options) {
    await json(
      this.#node,
      "POST",
      `/v1/events/${encodeURIComponent(type)}`,
      call(payload, options),
    );
  }

  /**
   * Follows the events that fit a pattern. None that is published after this resolves is missed.
   * @template [Payload=unknown]
   * @param {string} pattern
   * @param {{signal?: AbortSignal}} [options]
   * @returns {Promise<AsyncIterableIterator<Message<Payload>>>}
   */
  async subscribe(pattern, { signal } = {}) {
    return envelopes(this.#node, "GET", `/v1/events/${encodeURIComponent(pattern)}`, { signal });
  }

  /**
   * Stores an event in the record, and gives its id once it is on disk. An event that is sent again
   * with the same `id` and `at` is stored once.
   * @param {string} type
   * @param {Record<string, unknown>} [data]
   * @param {{run?: string, source?: string, id?: string, at?: Date, signal?: AbortSignal}} [options]
   * @returns {Promise<string>}
   */
  async report(type, data = {}, options = {}) {
    const { source = "typescript", id = randomUUID(), at = new Date(), signal } = options;
    /** @type {Schemas["EventInput"]} */
    const event = {
      schema: "temporality.event/1",
      event_id: id,
      occurred_at: at.toISOString(),
      source: { id: source, integration: "pillion-node" },
      context: {
        project: await this.#ownProject(signal),
        run: options.run ?? current.getStore()?.run,
      },
      type,
      data,
    };
    const body = { events: [event] };
    /** @type {Schemas["Ingested"]} */
    const { results } = await json(this.#node, "POST", "/v1/observations/events", { body, signal });
    const message = results[0].error;
    if (message) throw new PillionError({ code: "INVALID_REQUEST", message, retryable: false });
    return id;
  }

  /**
   * Asks for the lessons that fit a task.
   * @param {string} query
   * @param {Partial<Schemas["HintRequest"]> & {signal?: AbortSignal}} [options]
   * @returns {Promise<Schemas["Hints"]>}
   */
  async hints(query, { signal, ...more } = {}) {
    const project = more.project ?? (await this.#ownProject(signal));
    const body = { query, ...more, project, run: more.run ?? current.getStore()?.run };
    return json(this.#node, "POST", "/v1/observations/hints", { body, signal });
  }

  /**
   * Reads a run, with its steps and events.
   * @param {string} [id] By default the newest.
   * @param {{signal?: AbortSignal}} [options]
   * @returns {Promise<Schemas["RunDetail"]>}
   */
  async readRun(id = "last", { signal } = {}) {
    const query = { project: await this.#ownProject(signal) };
    return json(this.#node, "GET", `/v1/runs/${encodeURIComponent(id)}`, { query, signal });
  }

  /**
   * @param {AbortSignal} [signal]
   * @returns {Promise<string>}
   */
  async #ownProject(signal) {
    if (this.#project) return this.#project;
    const caller = await json(this.#node, "GET", "/v1/console/session", { signal });
    const only = caller.projects.length === 1 ? caller.projects[0] : undefined;
    this.#project = caller.node_project ?? only;
    if (this.#project) return this.#project;
    const message = `give \`project\`: this token opens ${caller.projects.join(", ")}`;
    throw new PillionError({ code: "INVALID_REQUEST", message, retryable: false });
  }
}

/**
 * @param {unknown} payload
 * @param {CallOptions} [options]
 * @returns {import("./request.js").Request}
 */
function call(payload, options = {}) {
  const task = current.getStore();
  const headers = {
    "x-run-id": options.run ?? task?.run,
    "x-session-id": options.session ?? task?.session,
    traceparent: options.traceparent ?? (options.run ? undefined : task?.traceparent),
    "x-timeout": options.timeout,
    "x-idle-timeout": options.idleTimeout,
  };
  const body = Buffer.from(stringify(payload));
  return { body, headers, signal: options.signal ?? task?.signal };
}
