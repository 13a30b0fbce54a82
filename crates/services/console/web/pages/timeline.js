// A run's calls on one axis of time.

import { fill, h, styled } from "../dom.js";
import { brief, count, duration, instant, number, payload } from "../format.js";
import { badge, block, button, empty, select } from "../widgets.js";

const PAGE = 200;

/**
 * @typedef {object} Row
 * @property {Step} step
 * @property {number} place from 1
 * @property {number} depth
 * @property {number} start milliseconds into the run
 * @property {number} silence how long no model or tool had been at work before it
 * @property {JournalEvent[]} events
 */

/**
 * The steps to show: a report of a recorded call only if it ended differently.
 * @param {Step[]} steps
 */
export function distinct(steps) {
  const status = new Map(steps.map((step) => [step.id, step.status]));
  return steps.filter((step) => !step.repeats || status.get(step.repeats) !== step.status);
}

/** @param {Step} step */
export function callName(step) {
  return [h("span", `kind ${step.kind}`, step.kind), h("strong", {}, step.name)];
}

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
  const only = select("only", [
    ["", "All calls"],
    ["model", "Models"],
    ["tool", "Tools"],
    ["failed", "Failed"],
  ]);
  only.ariaLabel = "Which calls";
  const list = h("div", "stack");
  /** @type {Set<string>} */
  const open = new Set();
  /** @type {Row[]} */
  let rows = [];
  let [span, first] = [1, 0];

  const draw = () => {
    const text = words.value.trim().toLowerCase();
    const fitting = rows.filter(
      ({ step }) =>
        ["", step.kind, step.status].includes(only.value) &&
        (!text ||
          [step.name, step.arguments, step.result, step.error].some((part) =>
            payload(part).toLowerCase().includes(text),
          )),
    );
    if (fitting.length === 0) {
      const none = empty(
        "No calls were seen",
        "Model and tool calls appear here when they cross Pillion, or are reported to it.",
      );
      return fill(
        list,
        rows.length > 0 ? empty("No call matches", "Clear the search, or show all calls.") : none,
      );
    }
    const shown = fitting.slice(first, first + PAGE);
    const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
      button(label, () => ((first = to), draw()));
    const head = h(
      "div",
      "row head",
      h("span"),
      h("span", {}, "Call"),
      h("span", "axis", h("span", {}, "0"), h("span", {}, duration(span))),
      h("span", "figure", "Tokens"),
      h("span", "figure", "Time"),
    );
    const pager = h(
      "div",
      "pager",
      h(
        "span",
        { class: "muted", role: "status" },
        `${number(first + 1)}–${number(first + shown.length)} of ${count(fitting.length, "call")}`,
      ),
      first > 0 && [turn("First", 0), turn("Earlier", first - PAGE)],
      first + PAGE < fitting.length && [
        turn("Later", first + PAGE),
        turn("Last", pageOf(fitting.length - 1)),
      ],
    );
    const silent = (/** @type {Row} */ row) =>
      fitting.length === rows.length && row.silence >= Math.max(1000, span / 20);
    const lines = shown.map((row) => [
      silent(row) && silence(row, span),
      line(row, span, open, row.step.id === wanted),
    ]);
    fill(list, fitting.length > PAGE && pager, h("div", "card timeline", head, lines));
  };
  words.oninput = only.oninput = () => ((first = 0), draw());

  /** @param {RunDetail} detail */
  const show = (detail) => {
    const isFirst = rows.length === 0;
    rows = arrange(detail);
    span = rows.reduce(
      (end, row) => Math.max(end, row.start + (row.step.duration_ms ?? 0)),
      detail.run.duration_ms || 0.001,
    );
    const at = isFirst
      ? rows.findIndex((row) => row.events.some((event) => event.event_id === wanted))
      : -1;
    if (at >= 0) {
      open.add((wanted = rows[at].step.id));
      first = pageOf(at);
    }
    draw();
  };
  const top = h("div", "title", h("h2", {}, "Timeline"), words, only);
  return { element: h("section", { "aria-label": "Timeline" }, top, list), show };
}

/** @param {number} at */
function pageOf(at) {
  return at - (at % PAGE);
}

/**
 * @param {RunDetail} detail
 * @returns {Row[]}
 */
function arrange({ run, steps, events }) {
  const byId = new Map(events.map((event) => [event.event_id, event]));
  const byOperation = Map.groupBy(events, (event) => event.data?.operation_id ?? event);
  /** @type {Map<string | null, number>} */
  const depths = new Map();
  const origin = instant(run.started_at);
  let busyUntil = 0;
  return distinct(steps).map((step, at) => {
    const [start, depth] = [instant(step.started_at) - origin, (depths.get(step.parent) ?? -1) + 1];
    depths.set(step.id, depth);
    const silence = start - busyUntil;
    // An agent's own step spans its silences. A call with no end may have gone on for any time.
    const length =
      step.kind === "agent" ? 0 : (step.duration_ms ?? (step.status === "running" ? Infinity : 0));
    busyUntil = Math.max(busyUntil, start + length);
    const opening = byId.get(step.id);
    const own = byOperation.get(opening?.data?.operation_id ?? opening) ?? [];
    return {
      step,
      place: at + 1,
      depth,
      start,
      silence,
      events: own.slice(own.findIndex((event) => event === opening)).slice(0, 4),
    };
  });
}

/**
 * @param {string} style
 * @param {number} start
 * @param {number} length
 * @param {number} span
 */
function track(style, start, length, span) {
  const place = { "--from": `${(100 * start) / span}%`, width: `${(100 * length) / span}%` };
  return h("span", "track", styled(h("span", `span ${style}`), place));
}

/**
 * @param {Row} row
 * @param {number} span
 */
function silence({ start, silence }, span) {
  const bar = track("gap", start - silence, silence, span);
  return h(
    "div",
    "row quiet",
    h("span"),
    h("em", {}, "No call was seen"),
    bar,
    h("span"),
    h("span", "figure", duration(silence)),
  );
}

/**
 * @param {Row} row
 * @param {number} span
 * @param {Set<string>} open
 * @param {boolean} autofocus
 */
function line(row, span, open, autofocus) {
  const { step, place, depth, start } = row;
  const gist =
    step.error ??
    (step.kind === "model" ? payload(step.result) || asked(row) : payload(step.arguments));
  const call = h(
    "span",
    "line",
    callName(step),
    step.status !== "completed" && badge(step.status),
    h("span", "muted", brief(gist)),
  );
  const length = step.duration_ms ?? (step.status === "running" ? span - start : 0);
  const summary = h(
    "summary",
    { class: "row", "data-key": step.id, autofocus },
    h("span", "figure muted", `${place}`),
    styled(call, { "padding-left": `${Math.min(depth, 6)}rem` }),
    track(step.status === "failed" ? "bad" : step.kind, start, length, span),
    h("span", "figure", step.kind === "model" && number(step.tokens?.total)),
    h("span", "figure", duration(step.duration_ms)),
  );
  const element = h(
    "details",
    { open: open.has(step.id) },
    summary,
    open.has(step.id) && inside(row),
  );
  element.ontoggle = () => {
    if (!element.open) open.delete(step.id);
    else if (open.add(step.id) && element.children.length === 1) element.append(inside(row));
  };
  return element;
}

/**
 * The tools that a model asked for.
 * @param {Row} row
 */
function asked({ events }) {
  const calls =
    events.find((event) => Array.isArray(event.data?.tool_calls))?.data?.tool_calls ?? [];
  const names = calls.map((/** @type {any} */ call) => call?.name ?? call?.function?.name);
  return names.length > 0 ? `asks for ${names.join(", ")}` : "";
}

/** @param {Row} row */
function inside({ step, start, events }) {
  const { input, output, cached } = step.tokens ?? {};
  const facts = [
    `Began ${duration(start)} into the run`,
    step.provenance,
    step.tokens && `${number(input)} tokens in, ${number(output)} out`,
    cached && `${number(cached)} cached`,
  ];
  const toolCalls = events.find((event) => event.data?.tool_calls?.length)?.data?.tool_calls;
  /** @type {[string, unknown][]} */
  const parts = [
    ["Input", step.arguments],
    ["Output", step.result],
    ["Asked for", toolCalls],
    ["Error", step.error],
  ];
  const given = parts.filter(([, value]) => payload(value));
  return h(
    "div",
    "inside stack",
    h("p", "muted", facts.filter(Boolean).join(" · ")),
    h(
      "div",
      "columns",
      given.map(([label, value]) => h("div", "", h("h3", {}, label), block(payload(value, 2)))),
    ),
    h(
      "details",
      {},
      h("summary", "muted", "Recorded events"),
      block(JSON.stringify(events, null, 2)),
    ),
  );
}
