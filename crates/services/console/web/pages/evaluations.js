// Each suite's trend and latest results.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, date, duration, number, percent } from "../format.js";
import { plot } from "../plot.js";
import { addressOf } from "../route.js";
import { badge, empty, gradually, heading, link, table, tone } from "../widgets.js";

/** @typedef {{ id: string, project: string, suite: string, at: string, outcome: string, summary: Summary, duration_ms: number }} Result */

/** How many evaluations of a suite its trend shows. */
const TREND = 30;

/** @param {Visit} visit */
export async function evaluationsPage({ signal }) {
  const latest = { type: "eval.completed", source_id: "pillion-eval", order: "desc", limit: 500 };
  /** @type {{ events: JournalEvent[], next_cursor: string }} */
  const { events, next_cursor } = await get("v1/observations/events", latest, signal);
  const results = events
    .filter(({ data }) => typeof data?.evaluation === "string" && data.summary)
    .map(
      ({ data, context, occurred_at }) =>
        /** @type {Result} */ ({
          ...data,
          id: data?.evaluation,
          project: context.project,
          at: occurred_at,
        }),
    );
  const suites = [
    ...Map.groupBy(results, (one) => JSON.stringify([one.project, one.suite])).values(),
  ];
  const advice =
    "Make a case from a recorded run, and evaluate it. Results and trends appear here.";
  return [
    heading(
      "Evaluations",
      next_cursor
        ? "The latest 500 evaluations, by suite."
        : "How each suite has fared, the latest first.",
    ),
    suites.length > 0
      ? gradually(suites, (shown) => shown.map(suite), 10)
      : empty(
          "No evaluations yet",
          advice,
          "pillion case add last --id first\npillion eval cases/first.yaml --replay",
        ),
  ];
}

/** @param {Summary} summary */
export function total({ passed, failed, unavailable, unfinished }) {
  return passed + failed + unavailable + unfinished;
}

/** @param {Result} result */
function share({ summary }) {
  return summary.passed / (total(summary) || 1);
}

/** @param {Result[]} results of one suite, the latest first */
function suite(results) {
  const href = (/** @type {Result} */ one) => addressOf("evaluation", one.id, one.project);
  const recent = results.slice(0, TREND).reverse();
  const trend = plot({
    title: "Cases passed",
    lines: [{ name: "passed", tone: "plain", values: recent.map(share) }],
    format: percent,
    top: 1,
    ends: recent.length > 1 ? ["earlier", "latest"] : ["", ""],
    marks: recent.map((one) => ({
      href: href(one),
      label: `${percent(share(one))} on ${date(one.at)}`,
      tone: tone(one.outcome),
    })),
  });
  const rows = results.map((one, at) => {
    const change =
      at + 1 < results.length ? Math.round(100 * (share(one) - share(results[at + 1]))) : 0;
    return [
      link(href(one), date(one.at)),
      badge(`${one.outcome}`),
      `${number(one.summary.passed)} of ${number(total(one.summary))}`,
      change !== 0 &&
        h(
          "span",
          `ink ${change < 0 ? "bad" : "good"}`,
          `${change < 0 ? "▼" : "▲"} ${count(Math.abs(change), "point")}`,
        ),
      duration(one.duration_ms),
    ];
  });
  const list = gradually(
    rows,
    (shown) =>
      table(
        { Ended: "fit", Outcome: "fit", Passed: "figure", Change: "figure", Time: "figure" },
        shown,
      ),
    5,
  );
  const name = `${results[0].suite}`;
  const top = h(
    "div",
    "line",
    h("h2", {}, name),
    h("span", "muted", `project ${results[0].project} · ${count(results.length, "evaluation")}`),
  );
  return h(
    "section",
    { "aria-label": name },
    top,
    h("div", "columns", h("div", "card padded", trend), list),
  );
}
