// A run's steps, each with its place in time and its events.

import { instant } from "../format.js";

/**
 * The steps to show: a report of a recorded call only if it ended differently.
 * @param {RunDetail} detail
 * @returns {Row[]}
 */
export function arrange({ run, steps, events }) {
  const status = new Map(steps.map((step) => [step.id, step.status]));
  const shown = steps.filter((step) => !step.repeats || status.get(step.repeats) !== step.status);
  const own = pair(events);
  /** @type {Map<string | null, number>} */
  const depths = new Map();
  const origin = instant(run.started_at);
  let busyUntil = 0;
  return shown.map((step, at) => {
    const [start, depth] = [instant(step.started_at) - origin, (depths.get(step.parent) ?? -1) + 1];
    depths.set(step.id, depth);
    const silence = start - busyUntil;
    // An agent's own step spans its silences. A call with no end may have gone on for any time.
    const endless = step.status === "running" ? Infinity : 0;
    busyUntil = Math.max(
      busyUntil,
      start + (step.kind === "agent" ? 0 : (step.duration_ms ?? endless)),
    );
    const events = own.get(step.id) ?? [];
    const asked = events.at(-1)?.data?.tool_calls;
    return {
      step,
      place: at + 1,
      depth,
      start,
      silence,
      events,
      asked: Array.isArray(asked) ? asked : [],
    };
  });
}

/**
 * What a model said, or else the tools that it asked for.
 * @param {Row} row
 */
export function said({ step, asked }) {
  const names = asked.map((call) => call?.name ?? call?.function?.name);
  return step.result || (names.length > 0 ? `asks for ${names.join(", ")}` : step.result);
}

/**
 * The start and the end of each call, by the id of the first.
 * @param {JournalEvent[]} events
 */
function pair(events) {
  /** @type {Map<string, JournalEvent[]>} */
  const calls = new Map();
  /** @type {Map<string, JournalEvent[][]>} */
  const open = new Map();
  for (const event of events) {
    const [kind, verb] = event.type.split(".");
    const { operation_id, turn, [kind]: name } = event.data ?? {};
    const key = JSON.stringify([event.source.id, kind, operation_id ?? turn ?? name]);
    const waiting = open.get(key) ?? [];
    const call = (verb !== "started" && waiting.shift()) || [];
    call.push(event);
    calls.set(call[0].event_id, call);
    if (verb === "started") open.set(key, waiting).get(key)?.push(call);
  }
  return calls;
}
