import { randomUUID } from "node:crypto";

/** @typedef {import("./api.js").components["schemas"]} Schemas */

/** What an agent tells of one run. No method waits or throws. */
export class Observer {
  #add;

  /**
   * @param {{run: string, session: string, signal: AbortSignal}} task
   * @param {(format: "events" | "codex", item: unknown) => void} add
   */
  constructor({ run, session, signal }, add) {
    /** The run's id in the record. */
    this.run = run;
    /** The caller's session, or else the run's id. */
    this.session = session;
    /** Aborts when the run is cancelled or out of time. */
    this.signal = signal;
    this.#add = add;
  }

  /**
   * @param {string} text
   * @param {Schemas["Speaker"]} [role]
   * @returns {void}
   */
  message(text, role = "assistant") {
    this.event({ type: "message", data: { role, text } });
  }

  /**
   * @param {string} name
   * @param {Record<string, unknown>} [args]
   * @param {string} [id] Unique within the run.
   * @returns {string} The id, for `toolResult`.
   */
  toolCall(name, args = {}, id = randomUUID()) {
    this.event({ type: "tool.call", data: { call_id: id, name, arguments: args } });
    return id;
  }

  /**
   * @param {string} id That of its call.
   * @param {unknown} [result]
   * @param {{isError?: boolean}} [options] By default, whether `result` is an `Error`.
   * @returns {void}
   */
  toolResult(id, result = null, options) {
    const is_error = options?.isError ?? result instanceof Error;
    this.event({ type: "tool.result", data: { call_id: id, name: "", result, is_error } });
  }

  /**
   * Takes any event of the evidence protocol.
   * @param {Schemas["ReportedEvent"]} event
   * @returns {void}
   */
  event(event) {
    this.#add("events", { ...event, occurred_at: event?.occurred_at ?? new Date() });
  }

  /**
   * Takes a notification of the Codex app server, as it came.
   * @param {{method: string, params?: unknown}} notification
   * @returns {void}
   */
  codex(notification) {
    this.#add("codex", notification);
  }
}
