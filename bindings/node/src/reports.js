import { json } from "./request.js";

/** @typedef {"events" | "codex"} Format */

/** A delivery takes no further item once it has this many characters. */
const DELIVERY = 1 << 20;

/** Sends one run's items to the node, in order and while the agent goes on. */
export class Reports {
  #node;
  #run;
  /** @type {{format: Format, items: string[], size: number}[]} */
  #waiting = [];
  /** @type {Map<Format, number>} */
  #offsets = new Map();
  #sending = Promise.resolve();
  /** @type {unknown} */
  #failure;
  #ended = false;

  /**
   * @param {import("./request.js").Address} node
   * @param {string} run
   */
  constructor(node, run) {
    this.#node = node;
    this.#run = run;
  }

  /**
   * @param {Format} format
   * @param {unknown} item
   * @returns {void}
   */
  add(format, item) {
    if (this.#ended || this.#failure || !this.#run) return;
    let text;
    try {
      text = JSON.stringify(item, readable) ?? "null";
    } catch (error) {
      this.#failure = error;
      return;
    }
    const last = this.#waiting.at(-1);
    if (last?.format === format && last.size < DELIVERY) {
      last.items.push(text);
      last.size += text.length;
      return;
    }
    const delivery = { format, items: [text], size: text.length };
    this.#waiting.push(delivery);
    this.#sending = this.#sending.then(async () => {
      this.#waiting.shift();
      await this.#deliver(format, delivery.items, true);
    });
  }

  /**
   * Waits for what was added. A report that is left without an end keeps its run at L1.
   * @param {{whole: boolean, vouched: boolean}} outcome Whether the agent has told all, and
   *   whether its silence would mean that it used no tool.
   * @returns {Promise<void>}
   */
  async end({ whole, vouched }) {
    this.#ended = true;
    await this.#sending;
    if (!this.#run) return;
    if (vouched && !this.#offsets.size) this.#offsets.set("events", 0);
    for (const format of this.#offsets.keys()) await this.#deliver(format, [], !whole);
    if (!this.#failure) return;
    process.emitWarning(`run ${this.#run} has no evidence: ${this.#failure}`, "PillionWarning");
    const body = { items: [], more: true, source: "lost" };
    await json(this.#node, "POST", this.#path("events"), { body }).catch(() => {});
  }

  /**
   * @param {Format} format
   * @param {string[]} items
   * @param {boolean} more
   * @returns {Promise<void>}
   */
  async #deliver(format, items, more) {
    if (this.#failure) return;
    const offset = this.#offsets.get(format) ?? 0;
    this.#offsets.set(format, offset + items.length);
    const body = Buffer.from(`{"offset":${offset},"more":${more},"items":[${items}]}`);
    await json(this.#node, "POST", this.#path(format), { body }).catch((error) => {
      this.#failure = error;
    });
  }

  /**
   * @param {Format} format
   * @returns {string}
   */
  #path(format) {
    return `/v1/evidence/${encodeURIComponent(this.#run)}/${format}`;
  }
}

/**
 * Keeps what JSON would drop or refuse: an error's text, a big integer, half a character.
 * @param {string} _
 * @param {unknown} value
 * @returns {unknown}
 */
function readable(_, value) {
  if (value instanceof Error || typeof value === "bigint") value = String(value);
  return typeof value === "string" && !value.isWellFormed() ? value.toWellFormed() : value;
}
