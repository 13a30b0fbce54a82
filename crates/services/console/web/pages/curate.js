// What an operator can decide about a lesson.

import { post } from "../api.js";
import { h } from "../dom.js";
import { addressOf, reload } from "../route.js";
import { button, dialog, field } from "../widgets.js";
import { KNOWLEDGE } from "./knowledge.js";

/**
 * The buttons for a lesson. A retired one has none.
 * @param {Lesson} lesson
 * @param {string} project
 */
export function curation(lesson, project) {
  if (!["proposed", "confirmed", "challenged"].includes(lesson.state)) return [];
  /** @type {(label: string, effect: string, style?: string) => Child} */
  const simple = (label, effect, style) =>
    ask(
      label,
      effect,
      [],
      ({ reason }) => decide(label.toLowerCase(), lesson, project, { reason }),
      style,
    );
  const unit = () =>
    field("Unit", h("input", { name: "unit", placeholder: "Leave blank for every project" }));
  const text = () =>
    field("New text", h("textarea", { name: "text", required: true, rows: 4 }, lesson.proposition));
  return [
    simple("Confirm", "Agents are given it without a caution."),
    simple("Challenge", "It ranks lower, and agents are told that it is in doubt."),
    ask(
      "Correct",
      "A new lesson takes its place. This one is retired, which is final.",
      [text],
      (given) => correct(lesson, project, given),
    ),
    lesson.scope_kind !== "organization" &&
      ask("Share", "Other projects will see it and its history.", [unit], ({ reason, unit }) =>
        decide("promote", lesson, project, {
          reason,
          scope_kind: unit ? "org_unit" : "organization",
          scope_id: unit,
        }),
      ),
    simple("Invalidate", "It is retired and never offered again. This is final.", "danger"),
  ];
}

/**
 * @param {Lesson} lesson
 * @param {string} target_id
 * @param {string} project
 */
export function dismissal(lesson, target_id, project) {
  return ask("Unlink", "The two lessons are declared unrelated.", [], ({ reason }) =>
    decide("relations/dismiss", lesson, project, { reason, target_id }),
  );
}

/**
 * @param {string} label
 * @param {string} effect
 * @param {(() => Child)[]} fields
 * @param {(given: Record<string, string>) => Promise<unknown>} run
 * @param {string} [style]
 */
function ask(label, effect, fields, run, style) {
  const open = () => {
    const reason = field("Reason (optional)", h("input", { name: "reason", autocomplete: "off" }));
    const content = [h("p", {}, effect), fields.map((make) => make()), reason];
    dialog(`${label} this lesson`, content, {
      label,
      style,
      run: (given) => run(given).then(reload),
    });
  };
  return button(label, open, style);
}

/**
 * @param {string} verb
 * @param {Lesson} lesson
 * @param {string} project
 * @param {Record<string, string>} details
 */
function decide(verb, lesson, project, details) {
  // The route needs an actor, and puts the session's subject in its place.
  return post(`${KNOWLEDGE}/${verb}`, {
    knowledge_id: lesson.id,
    project,
    actor: { id: "console" },
    ...details,
  });
}

/**
 * @param {Lesson} lesson
 * @param {string} project
 * @param {Record<string, string>} given
 */
async function correct(lesson, project, { text, reason }) {
  if (text === lesson.proposition) throw new Error("the text has not changed");
  const id = `manual/${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;
  const { kind, topics, entities, scope_kind, scope_id, evidence } = lesson;
  const event = {
    schema: "temporality.event/1",
    event_id: id,
    occurred_at: new Date().toISOString(),
    source: { id: "pillion-console", integration: "console" },
    context: { project },
    type: "knowledge.proposed",
    data: { knowledge_id: id, proposition: text, kind, topics, entities, scope_kind, scope_id },
    evidence,
  };
  await post("v1/observations/events", { events: [event] });
  await decide("invalidate", lesson, project, { reason, replacement_id: id });
  history.pushState(null, "", addressOf("lesson", id, project));
}
