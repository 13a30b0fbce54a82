// The node: its state and verbs, its traffic, its bridges and its targets.

import { control, get, may } from "../api.js";
import { fill, h, released } from "../dom.js";
import { brief, count, duration, number } from "../format.js";
import { plot } from "../plot.js";
import {
  badge,
  button,
  dialog,
  empty,
  gradually,
  heading,
  live,
  section,
  stats,
  table,
} from "../widgets.js";

/** The most points on a plot. */
const POINTS = 120;

const PAGE = 100;

/** @param {Visit} visit */
export async function nodePage({ session, signal }) {
  const [top, bottom] = [h("div", "stack"), h("div", "stack")];
  const kept = [{ upTo: PAGE }, { upTo: PAGE }];
  let drawn = "";
  const refresh = async () => {
    /** @type {[NodeState, Targets]} */
    const [node, served] = await Promise.all([
      get("v1/console/node", {}, signal),
      get("v1/targets", {}, signal),
    ]);
    await released();
    const about = [
      badge(state(node)),
      h("span", {}, `project ${session.node_project}`),
      h("span", {}, `Pillion ${session.version}`),
    ];
    fill(
      top,
      heading("Node", about, may(session, "operator") && verbs(node, refresh)),
      figures(node),
      section("Traffic", traffic(node)),
    );
    const now = JSON.stringify([served, node.totals]);
    if (now === drawn) return;
    const lists = [bridges(served, kept[0]), targets(served, node, kept[1])];
    fill(bottom, section("Bridges", lists[0]), section("Targets", lists[1]));
    drawn = now;
  };
  await refresh();
  return [live(signal, refresh), top, bottom];
}

/** @param {NodeState} node */
function state({ draining, paused, lame_duck }) {
  return (draining && "draining") || (paused && "paused") || (lame_duck && "lame duck") || "ready";
}

/**
 * @param {NodeState} node
 * @param {() => Promise<void>} refresh
 */
function verbs(node, refresh) {
  /** @type {(verb: string, params?: object) => Promise<void>} */
  const send = async (verb, params = {}) => {
    await control(verb, params);
    // A drained node may be gone at once, which the next refresh reports.
    await refresh().catch(() => {});
  };
  /** @type {(label: string, verb: string, effect: string) => Child} */
  const grave = (label, verb, effect) =>
    button(
      label,
      () =>
        dialog(`${label}?`, h("p", {}, effect), { label, style: "danger", run: () => send(verb) }),
      "danger",
    );
  const hold = node.paused
    ? button("Resume", () => send("Resume"), "primary")
    : button("Pause", () => send("Pause"));
  const duck = button(node.lame_duck ? "Report ready" : "Report not ready", () =>
    send("LameDuck", { ready: node.lame_duck }),
  );
  duck.title =
    "Lame duck: /readyz fails, so that a load balancer sends no more, while calls are still served";
  // Each stays the same control to the keyboard when its label changes.
  [hold.dataset.key, duck.dataset.key] = ["hold", "duck"];
  return [
    !node.draining && [hold, duck],
    grave(
      "Cancel all runs",
      "Cancel",
      "Every run under way on this node ends as cancelled. New ones are still accepted.",
    ),
    !node.draining &&
      grave(
        "Drain",
        "Drain",
        "The node refuses new runs, lets those under way finish, and then stops. This cannot be undone.",
      ),
  ];
}

/** @param {NodeState} node */
function figures({ samples, open_runs, held_calls }) {
  const { calls, failed, milliseconds } = samples[samples.length - 1];
  return stats([
    ["Open runs", number(open_runs), held_calls > 0 && `${count(held_calls, "call")} held`],
    ["Calls", number(calls), "since the start"],
    ["Failed calls", number(failed)],
    ["Mean time", duration(calls ? milliseconds / calls : null)],
  ]);
}

/** @param {NodeState} node */
function traffic({ samples }) {
  // The last sample is of this moment, and its stretch too short to give a rate.
  const whole = samples.slice(0, -1);
  const stride = Math.ceil(whole.length / POINTS);
  const kept = whole.filter((_, at) => (whole.length - 1 - at) % stride === 0);
  const stretches = kept.slice(1).map((end, at) => ({
    minutes: (Date.parse(end.at) - Date.parse(kept[at].at)) / 60_000,
    calls: end.calls - kept[at].calls,
    failed: end.failed - kept[at].failed,
    milliseconds: end.milliseconds - kept[at].milliseconds,
  }));
  if (!stretches.some((one) => one.calls > 0)) {
    return empty(
      "No recent calls",
      "Calls through this node are plotted here within five seconds, and kept for an hour.",
    );
  }
  /** @type {[string, string]} */
  const ends = [
    `${duration(Math.round(stretches.reduce((sum, one) => sum + one.minutes, 0) * 60) * 1000)} ago`,
    "now",
  ];
  const rates = [
    { name: "all", tone: "busy", values: stretches.map((one) => one.calls / one.minutes) },
    { name: "failed", tone: "bad", values: stretches.map((one) => one.failed / one.minutes) },
  ];
  const times = [
    {
      name: "mean",
      tone: "busy",
      values: stretches.map((one) => (one.calls ? one.milliseconds / one.calls : null)),
    },
  ];
  return h(
    "div",
    "columns",
    h("div", "card padded", plot({ title: "Calls a minute", lines: rates, format: number, ends })),
    h(
      "div",
      "card padded",
      plot({ title: "Mean time of a call", lines: times, format: duration, ends }),
    ),
  );
}

/**
 * @param {Targets} served
 * @param {{ upTo: number }} kept
 */
function bridges({ bridges }, kept) {
  if (bridges.length === 0) {
    const example =
      "bridges:\n  - {name: fs, type: mcp_tool, config: {command: mcp-server-filesystem, args: [docs]}}";
    return empty(
      "No bridges",
      "A bridge connects an MCP server, a model or an agent. Add one to pillion.yaml:",
      example,
    );
  }
  /** @type {(bridge: Targets["bridges"][0]) => Child[]} */
  const row = ({ name, type, health, message, last_error }) => [
    h("strong", {}, name),
    h("code", {}, type),
    badge(health),
    [message, last_error && h("span", "under muted", `Last error: ${brief(last_error, 400)}`)],
  ];
  const columns = { Bridge: "fit", Type: "fit", Health: "fit", State: "text" };
  const sick = bridges.toSorted((a, b) => +(a.health === "healthy") - +(b.health === "healthy"));
  return gradually(sick, (shown) => table(columns, shown.map(row)), PAGE, kept);
}

/**
 * @param {Targets} served
 * @param {NodeState} node
 * @param {{ upTo: number }} kept
 */
function targets({ targets }, { totals }, kept) {
  if (targets.length === 0)
    return empty("No targets", "Each bridge serves its tools, model or agent as targets.");
  const counts = new Map(totals.map((one) => [one.target, one]));
  /** @type {(target: Targets["targets"][0]) => Child[]} */
  const row = ({ name, kind, description }) => {
    const { calls = 0, failed = 0, milliseconds = 0 } = counts.get(name) ?? {};
    const text = h(
      "div",
      "line",
      h("span", `kind ${kind}`, kind),
      h("strong", {}, name),
      h("span", "muted", brief(description)),
    );
    return [text, number(calls), number(failed), duration(calls ? milliseconds / calls : null)];
  };
  const columns = { Target: "main", Calls: "figure", Failed: "figure", "Mean time": "figure" };
  const called = targets.toSorted((a, b) => +counts.has(b.name) - +counts.has(a.name));
  return gradually(called, (shown) => table(columns, shown.map(row)), PAGE, kept);
}
