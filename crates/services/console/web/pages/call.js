// One call as a row of the timeline, which opens to show all that is known of it.

import { h, styled } from "../dom.js";
import { brief, duration, number, payload } from "../format.js";
import { badge, block } from "../widgets.js";
import { said } from "./steps.js";

/** @typedef {[from: number, to: number]} Axis in milliseconds into the run */

/** @param {Step} step */
export function callName({ kind, name, status }) {
  return [
    h("span", `kind ${kind}`, kind),
    h("strong", {}, name),
    status !== "completed" && badge(status),
  ];
}

/**
 * @param {Row} row
 * @param {Axis} axis
 * @param {Set<string>} open the steps whose rows are open, which this keeps up to date
 * @param {boolean} autofocus
 */
export function callRow(row, axis, open, autofocus) {
  const { step, place, depth, start } = row;
  const gist = step.error ?? payload(step.kind === "model" ? said(row) : step.arguments);
  const call = h("span", "line", callName(step), h("span", "muted", brief(gist)));
  const end = start + (step.duration_ms ?? (step.status === "running" ? Infinity : 0));
  const summary = h(
    "summary",
    { class: "row", "data-key": step.id, autofocus },
    h("span", "figure muted", `${place}`),
    styled(call, { "padding-left": `${Math.min(depth, 6)}rem` }),
    track(step.status === "failed" ? "bad" : step.kind, start, end, axis),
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
    else open.add(step.id);
    if (element.children.length === 1) element.append(inside(row));
  };
  return element;
}

/**
 * The silence before a call.
 * @param {Row} row
 * @param {Axis} axis
 */
export function silenceRow({ start, silence }, axis) {
  const bar = track("gap", start - silence, start, axis);
  const length = h("span", "figure", duration(silence));
  return h("div", "row quiet", h("span"), h("em", {}, "No call was seen"), bar, h("span"), length);
}

/**
 * @param {string} style
 * @param {number} start
 * @param {number} end
 * @param {Axis} axis
 */
function track(style, start, end, [from, to]) {
  const [left, right] = [start, end].map(
    (time) => 100 * Math.min(1, Math.max(0, (time - from) / (to - from))),
  );
  const place = { "--from": `${left}%`, width: `${right - left}%` };
  return h("span", "track", styled(h("span", `span ${style}`), place));
}

/** @param {Row} row */
function inside({ step, start, events, asked }) {
  const { input, output, cached } = step.tokens ?? {};
  const facts = [
    `Began ${duration(start)} into the run`,
    step.provenance,
    step.tokens && `${number(input)} tokens in, ${number(output)} out`,
    cached && `${number(cached)} cached`,
  ];
  /** @type {[string, unknown][]} */
  const parts = [
    ["Input", step.arguments],
    ["Output", step.result],
    ["Asked for", asked.length > 0 ? asked : null],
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
