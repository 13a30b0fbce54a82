// Two runs side by side, step for step.

import { getRun } from "../api.js";
import { h } from "../dom.js";
import { brief, count, date, duration, number, payload } from "../format.js";
import { addressOf } from "../route.js";
import { badge, gradually, heading, link, section, table } from "../widgets.js";
import { callName } from "./call.js";
import { arrange, said } from "./steps.js";

/** @type {[name: string, read: (step: Step) => unknown][]} */
const PARTS = [
  ["call", (step) => `${step.kind} ${step.name}`],
  ["input", (step) => step.arguments],
  ["error", (step) => step.error],
  ["result", (step) => step.result],
  ["status", (step) => step.status],
];

/** @param {Visit} visit */
export async function comparePage({ query, signal }) {
  const both = await Promise.all(
    ["a", "b"].map((side) => getRun(query[side] ?? "", query[`${side}_project`], signal)),
  );
  /** @type {(label: string, show: (detail: RunDetail) => Child) => Child[]} */
  const row = (label, show) => [label, ...both.map(show)];
  const overview = table({ "": "label", "Run A": "half", "Run B": "half" }, [
    row("Task", ({ run }) => link(addressOf("run", run.id, run.project), run.title || run.id)),
    row("Status", ({ run }) => [badge(run.status), run.gaps && badge("gaps")]),
    row("Started", ({ run }) => date(run.started_at)),
    row("Time", ({ run }) => duration(run.duration_ms)),
    row(
      "Calls",
      ({ run }) =>
        `${count(run.model_calls, "model call")}, ${count(run.tool_calls, "tool call")}, ${number(run.errors)} failed`,
    ),
    row("Tokens", ({ run }) => number(run.total_tokens)),
    row("Answer", ({ answer }) => brief(answer ?? "", 600)),
  ]);

  const [left, right] = both.map((detail) =>
    arrange(detail).map((row) => ({ ...row.step, result: said(row) })),
  );
  const pairs = Array.from({ length: Math.max(left.length, right.length) }, (_, at) => {
    const steps = [left.at(at), right.at(at)];
    const part = PARTS.find(
      ([, read]) => new Set(steps.map((step) => step && canonical(read(step)))).size > 1,
    );
    return { place: at + 1, steps, part };
  });
  const first = pairs.find((pair) => pair.part);
  const verdict = first
    ? `They first differ in the ${first.part?.[0]} of step ${first.place}.`
    : "No step differs in more than ids, time and tokens.";
  const skipped = Math.max(0, (first?.place ?? 0) - 20);
  const steps = gradually(pairs.slice(skipped), (shown) =>
    table({ Step: "label", "Run A": "half", "Run B": "half" }, shown.map(pairRow)),
  );
  const same = skipped > 0 && h("p", "muted", `Steps 1 to ${number(skipped)} are the same.`);
  return [
    heading("Two runs compared", verdict),
    overview,
    pairs.length > 0 && section("Steps", same, steps),
  ];
}

/** @param {{ place: number, steps: (Step | undefined)[], part?: (typeof PARTS)[number] }} pair */
function pairRow({ place, steps, part }) {
  const [name, read] =
    part && part[0] !== "call"
      ? part
      : ["", (/** @type {Step} */ step) => step.arguments ?? step.result];
  const [a, b] = steps.map((step) => payload(step && read(step)));
  let [head, tail] = [0, 0];
  const shortest = name ? Math.min(a.length, b.length) : 0;
  while (head < shortest && a[head] === b[head]) head++;
  while (head + tail < shortest && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  // Marks begin and end between words.
  while (head > 0 && /\S/.test(a[head - 1]) && !/\p{P}/u.test(a[head - 1])) head--;
  while (tail > 0 && /\S/.test(a[a.length - tail]) && !/\p{P}/u.test(a[a.length - tail])) tail--;

  const cells = steps.map((step, side) => {
    if (!step) return h("em", "muted", "No step");
    const text = side ? b : a;
    const before = (head > 80 ? "…" : "") + text.slice(Math.max(0, head - 80), head);
    const changed = brief(text.slice(head, text.length - tail), 300);
    const shown = name
      ? [before, changed && h("mark", {}, changed), brief(text.slice(text.length - tail), 80)]
      : brief(text);
    return [h("div", "line", callName(step)), h("code", "muted", shown)];
  });
  return [[`${place} `, part && h("span", "badge warn", `${part[0]} differs`)], ...cells];
}

/**
 * The same text for values that differ only in the order of their keys.
 * @param {unknown} value
 */
function canonical(value) {
  const sorted = JSON.stringify(value, (_, part) =>
    part?.constructor === Object
      ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1)))
      : part,
  );
  return value == null ? "" : sorted;
}
