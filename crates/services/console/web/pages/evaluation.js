// One evaluation: its cases, the regressions first, each linked to its runs.

import { get } from "../api.js";
import { h } from "../dom.js";
import { brief, date, duration, number, percent } from "../format.js";
import { addressOf } from "../route.js";
import { badge, empty, gradually, heading, link, section, stats, table, tone } from "../widgets.js";
import { total } from "./evaluations.js";

const WORST_FIRST = ["failed", "unavailable", "passed"];

/** @param {Visit} visit */
export async function evaluationPage({ id, query, signal }) {
  /** @type {Evaluation} */
  const { report, project, ended, previous, hints } = await get(
    `v1/evaluations/${encodeURIComponent(id)}`,
    { project: query.project },
    signal,
  );
  const { summary, baseline } = report;
  /** @type {Map<string, string>} */
  const changes = new Map();
  baseline?.added.forEach((id) => changes.set(id, "new"));
  baseline?.improved.forEach(({ id }) => changes.set(id, "improved"));
  baseline?.regressed.forEach(({ id }) => changes.set(id, "regressed"));
  const rank = (/** @type {EvaluatedCase} */ one) =>
    changes.get(one.id) === "regressed" ? -1 : WORST_FIRST.indexOf(one.outcome);
  const cases = report.cases.toSorted((a, b) => rank(a) - rank(b));

  const row = (/** @type {EvaluatedCase} */ { id, outcome, trials }) => {
    const worst = trials.find((trial) => trial.outcome === outcome) ?? trials[0];
    const change = changes.get(id);
    return [
      [link(addressOf("run", worst.run, project), id), reasons(worst)],
      badge(outcome),
      change && badge(change),
      h(
        "div",
        "trials",
        trials.slice(0, 40).map((trial) => trialLink(trial, project)),
      ),
    ];
  };
  const chance = report.pass_k.at(-1);
  const regressed = baseline?.regressed.length;
  return [
    heading(
      report.suite,
      [
        badge(ended ? report.outcome : "not ended"),
        h("span", {}, date(report.started_at)),
        h("code", {}, report.id),
      ],
      previous &&
        h(
          "a",
          { class: "button", href: addressOf("evaluation", previous, project) },
          "Previous evaluation",
        ),
    ),
    stats([
      [
        "Passed",
        `${number(summary.passed)} of ${number(total(summary))}`,
        summary.unfinished > 0 && `${number(summary.unfinished)} unfinished`,
      ],
      [
        "Failed",
        number(summary.failed),
        summary.unavailable > 0 && `${number(summary.unavailable)} unavailable`,
      ],
      ["Regressed", number(regressed), previous ? "since the previous" : "nothing to compare"],
      [
        `pass^${chance?.k ?? 1}`,
        chance ? percent(chance.estimate) : number(null),
        chance && `${percent(chance.low)} to ${percent(chance.high)}`,
      ],
      ["Time", duration(report.duration_ms)],
    ]),
    hints &&
      h(
        "p",
        `notice ${tone(hints.verdict)}`,
        `Of ${hints.pairs} pairs, ${hints.passed_with} passed with hints and ${hints.passed_without} without: ${hints.verdict}.`,
      ),
    section(
      "Cases",
      cases.length > 0
        ? gradually(cases, (shown) =>
            table({ Case: "text", Outcome: "fit", Change: "fit", Runs: "fit" }, shown.map(row)),
          )
        : empty("No case has finished", "The evaluation is still under way, or was stopped."),
    ),
  ];
}

/**
 * @param {Trial} trial
 * @param {string} project
 */
function trialLink({ number, outcome, run }, project) {
  const label = `Trial ${number}: ${outcome}`;
  const sign = { passed: "✓", failed: "✕" }[outcome] ?? "?";
  return h(
    "a",
    {
      class: `trial ${tone(outcome)}`,
      href: addressOf("run", run, project),
      title: label,
      "aria-label": label,
    },
    sign,
  );
}

/** @param {Trial} trial */
function reasons({ checks, error }) {
  // Without an answer, it goes without saying that checks are unavailable.
  const unmet = checks.filter(
    ({ outcome }) => outcome === "failed" || (outcome !== "passed" && !error),
  );
  return [
    unmet.map(({ check, detail = "" }) =>
      h("span", "under", h("code", {}, check), " ", h("span", "muted", brief(detail, 600))),
    ),
    error && h("span", "under muted", `No answer: ${brief(error, 600)}`),
  ];
}
