// A run's calls on one axis of time.

import { fill, h } from "../dom.js";
import { count, duration, number, payload } from "../format.js";
import { button, empty, select } from "../widgets.js";
import { callRow, silenceRow } from "./call.js";
import { arrange } from "./steps.js";

const PAGE = 200;

/**
 * A timeline that keeps its filters and open rows when it is shown a newer reading of its run.
 * @param {string | undefined} wanted the id of an event whose step is to be opened
 */
export function timeline(wanted) {
  const words = h("input", {
    type: "search",
    placeholder: "Find in calls",
    "aria-label": "Find in calls",
  });
  const only = select("only", {
    "": "All calls",
    model: "Models",
    tool: "Tools",
    failed: "Failed",
  });
  only.ariaLabel = "Which calls";
  const list = h("div", "stack");
  /** @type {Set<string>} */
  const open = new Set();
  /** @type {Row[]} */
  let rows = [];
  let [length, first] = [0, 0];

  const draw = () => {
    const fitting = rows.filter(({ step }) =>
      fits(step, only.value, words.value.trim().toLowerCase()),
    );
    if (fitting.length === 0) return fill(list, noCalls(rows.length > 0));
    const shown = fitting.slice(first, first + PAGE);
    const paged = fitting.length > PAGE;
    // On the axis of a whole long run, a page's calls would be too short to see.
    const axis = paged ? axisOf(shown, shown[0].start, 0) : axisOf(rows, 0, length);
    const noticeable =
      fitting.length === rows.length ? Math.max(1000, (axis[1] - axis[0]) / 100) : Infinity;
    const lines = shown.map((row) => [
      row.silence >= noticeable && silenceRow(row, axis),
      callRow(row, axis, open, row.step.id === wanted),
    ]);
    const turn = (/** @type {number} */ to) => {
      first = to;
      draw();
    };
    fill(
      list,
      paged && pager(first, fitting.length, turn),
      h("div", "card timeline", head(axis), lines),
    );
  };
  words.oninput = only.oninput = () => {
    first = 0;
    draw();
  };

  /** @param {RunDetail} detail */
  const show = (detail) => {
    [rows, length] = [arrange(detail), detail.run.duration_ms ?? 0];
    const at = rows.findIndex((row) => row.events.some((event) => event.event_id === wanted));
    if (at >= 0) {
      wanted = rows[at].step.id;
      open.add(wanted);
      first = pageOf(at);
    }
    draw();
    wanted = undefined;
  };
  const top = h("div", "title", h("h2", {}, "Timeline"), words, only);
  return { element: h("section", { "aria-label": "Timeline" }, top, list), show };
}

/**
 * @param {Step} step
 * @param {string} only a kind or a status
 * @param {string} text in lower case
 */
function fits(step, only, text) {
  const parts = [step.name, step.arguments, step.result, step.error];
  const hasText = !text || parts.some((part) => payload(part).toLowerCase().includes(text));
  return hasText && ["", step.kind, step.status].includes(only);
}

/**
 * An axis that holds the model and tool calls of `rows`.
 * @param {Row[]} rows
 * @param {number} from
 * @param {number} atLeast
 * @returns {import("./call.js").Axis}
 */
function axisOf(rows, from, atLeast) {
  const ends = rows.map(
    ({ step, start }) => start + (step.kind === "agent" ? 0 : (step.duration_ms ?? 0)),
  );
  return [from, ends.reduce((a, b) => Math.max(a, b), Math.max(atLeast, from + 0.001))];
}

/** @param {number[]} axis */
function head(axis) {
  const ends = h(
    "span",
    "axis",
    axis.map((time) => h("span", {}, time ? duration(time) : "0")),
  );
  const figures = ["Tokens", "Time"].map((name) => h("span", "figure", name));
  return h("div", "row head", h("span"), h("span", {}, "Call"), ends, figures);
}

/**
 * @param {number} first
 * @param {number} total
 * @param {(first: number) => void} turn
 */
function pager(first, total, turn) {
  const range = `${number(first + 1)}–${number(Math.min(total, first + PAGE))} of ${count(total, "call")}`;
  const last = pageOf(total - 1);
  const places = {
    First: 0,
    Earlier: Math.max(0, first - PAGE),
    Later: Math.min(last, first + PAGE),
    Last: last,
  };
  const buttons = Object.entries(places).map(([label, to]) => {
    const one = button(label, () => turn(to));
    // A button that is truly disabled would lose the focus.
    one.ariaDisabled = `${to === first}`;
    return one;
  });
  return h("div", "pager", h("span", { class: "muted", role: "status" }, range), buttons);
}

/** @param {boolean} filtered */
function noCalls(filtered) {
  return filtered
    ? empty("No call matches", "Clear the search, or show all calls.")
    : empty(
        "No calls were seen",
        "Model and tool calls appear here when they cross Pillion, or are reported to it.",
      );
}

/** @param {number} at */
function pageOf(at) {
  return at - (at % PAGE);
}
