// The live list of runs.

import { get } from "../api.js";
import { fill, h, released } from "../dom.js";
import { count, duration, number } from "../format.js";
import { address, addressOf } from "../route.js";
import {
  badge,
  button,
  empty,
  field,
  filtered,
  heading,
  link,
  live,
  select,
  table,
  when,
} from "../widgets.js";

const PAGE = 50;
const STATUSES = {
  "": "Any",
  running: "Running",
  completed: "Completed",
  failed: "Failed",
  cancelled: "Cancelled",
  idle: "Idle",
};

/** @param {Visit} visit */
export async function runsPage(visit) {
  const { query } = visit;
  /** @type {Map<string, Run>} */
  const chosen = new Map();
  const hint = h("span", { class: "muted", role: "status" });
  const compare = button("Compare", () => {
    const [a, b] = chosen.values();
    location.hash = address("compare", {
      a: a.id,
      a_project: a.project,
      b: b.id,
      b_project: b.project,
    });
  });
  const chose = () => {
    compare.disabled = chosen.size !== 2;
    fill(hint, chosen.size ? `${chosen.size} of 2 ticked` : "Tick two runs");
  };
  chose();

  /** @param {Run} run */
  const tick = (run) => {
    const key = JSON.stringify([run.project, run.id]);
    const label = `Compare ${run.title || run.id}`;
    const box = h("input", {
      type: "checkbox",
      checked: chosen.has(key),
      "aria-label": label,
      "data-key": key,
    });
    box.onchange = () => {
      if (box.checked) chosen.set(key, run);
      else chosen.delete(key);
      chose();
    };
    return box;
  };

  const fields = [
    field(
      "Search",
      h("input", { type: "search", name: "q", value: query.q, placeholder: "Task, target or id" }),
      "grows",
    ),
    field("Status", select("status", STATUSES, query.status)),
    field("Target", h("input", { name: "target", value: query.target, placeholder: "Any" })),
    field("Project", h("input", { name: "project", value: query.project, placeholder: "All" })),
  ];
  return [
    heading(
      "Runs",
      "What your agents did, newest first. New runs appear by themselves.",
      hint,
      compare,
    ),
    await filtered(visit, fields, (filters, signal) => listing(filters, signal, tick)),
  ];
}

/**
 * @param {Record<string, string>} filters
 * @param {AbortSignal} signal
 * @param {(run: Run) => Child} tick
 */
async function listing(filters, signal, tick) {
  const box = h("div", "stack");
  /** The cursor of each page up to the one that is shown. */
  const trail = [""];
  /** @type {Run[]} */
  let runs = [];
  let [next, searching, turn, drawn] = ["", false, 0, ""];

  const draw = () => {
    // Drawing what has not changed would only drop the person's selection of text.
    const state = JSON.stringify([runs, next, searching, trail, new Date().getMinutes()]);
    if (state === drawn) return;
    drawn = state;
    const note = searching ? "Searching older runs…" : count(runs.length, "run");
    const pager = h(
      "div",
      "pager",
      h(
        "span",
        { class: "muted", role: "status" },
        trail.length > 1 ? `${note}, page ${trail.length}` : note,
      ),
      trail.length > 1 && button("Newer", () => (trail.pop(), load())),
      next && !searching && button("Older", () => (trail.push(next), load())),
    );
    const nothing = runs.length === 0 && next === "";
    fill(
      box,
      nothing ? noRuns(filters) : runs.length > 0 && rows(runs, tick),
      (!nothing || trail.length > 1) && pager,
    );
  };

  /**
   * @param {string} cursor
   * @param {number} limit
   * @returns {Promise<{ runs: Run[], next_cursor: string }>}
   */
  const fetchPage = (cursor, limit) => get("v1/runs", { ...filters, cursor, limit }, signal);

  /** A search looks through only so many runs at a time, so its page fills in parts. */
  const load = async () => {
    const mine = ++turn;
    /** @type {Run[]} */
    let found = [];
    let cursor = trail[trail.length - 1];
    do {
      const page = await fetchPage(cursor, PAGE - found.length);
      if (mine !== turn) return;
      [found, cursor] = [found.concat(page.runs), page.next_cursor];
      [runs, next, searching] = [found, cursor, cursor !== "" && found.length < PAGE];
      draw();
      shown();
    } while (searching);
  };

  const refresh = async () => {
    if (searching) return;
    const mine = turn;
    const page = await fetchPage(trail[trail.length - 1], PAGE);
    await released();
    if (mine !== turn) return;
    if (page.runs.length === PAGE || !page.next_cursor)
      [runs, next] = [page.runs, page.next_cursor];
    else {
      // The search stopped short. What it had found among older runs stands.
      const fresh = (/** @type {Run} */ old) =>
        page.runs.some((run) => run.id === old.id && run.project === old.project);
      runs = page.runs.concat(runs.filter((old) => !fresh(old)));
    }
    draw();
  };

  /** @type {PromiseWithResolvers<void>} */
  const { promise: firstPart, resolve: shown } = Promise.withResolvers();
  await Promise.race([firstPart, load().finally(() => (searching = false))]);
  return [live(signal, refresh), box];
}

/**
 * @param {Run[]} runs
 * @param {(run: Run) => Child} tick
 */
function rows(runs, tick) {
  const severalProjects = new Set(runs.map((run) => run.project)).size > 1;
  return table(
    {
      "": "fit",
      Task: "main",
      Status: "fit",
      Target: "name",
      "Model calls": "figure",
      "Tool calls": "figure",
      Tokens: "figure",
      Time: "figure",
      Started: "figure",
    },
    runs.map((run) => [
      tick(run),
      h(
        "div",
        "line",
        link(addressOf("run", run.id, run.project), run.title || run.id),
        run.id.startsWith("run-eval-") && h("span", "chip", "evaluation"),
        severalProjects && run.project && h("span", "chip", run.project),
        run.errors > 0 &&
          run.status !== "failed" &&
          h("small", "bad ink", count(run.errors, "error")),
      ),
      [badge(run.status), run.gaps && badge("gaps")],
      run.target,
      number(run.model_calls),
      number(run.tool_calls),
      number(run.total_tokens),
      duration(run.duration_ms),
      when(run.started_at),
    ]),
  );
}

/** @param {Record<string, string>} filters */
function noRuns(filters) {
  return Object.values(filters).some(Boolean)
    ? empty(
        "No run matches",
        "Try fewer words or clear a filter. Target and project must be exact.",
      )
    : empty(
        "No runs yet",
        "Start your agent behind Pillion, unchanged. Its run appears here.",
        "pillion run -- python agent.py",
      );
}
