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
   * @param {Schemas["Speaker"]} role
   * @param {string} text
   * @returns {void}
   */
  message(role, text) {
    this.event({ type: "message", data: { role, text } });
  }

  /**
   * @param {string} id Unique within the run.
   * @param {string} name
   * @param {Record<string, unknown>} [args]
   * @returns {void}
   */
  toolCall(id, name, args = {}) {
    this.event({ type: "tool.call", data: { call_id: id, name, arguments: args } });
  }

  /**
   * @param {string} id That of its call.
   * @param {string} name
   * @param {unknown} [result]
   * @param {{isError?: boolean}} [options] By default, whether `result` is an `Error`.
   * @returns {void}
   */
  toolResult(id, name, result = null, { isError = result instanceof Error } = {}) {
    this.event({ type: "tool.result", data: { call_id: id, name, result, is_error: isError } });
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
